from thinkshape import progress


def test_a_bar_redraws_before_a_whole_item_is_done(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_FILE_INTERVAL_SECONDS", 0)
    with progress.progress_bar("evaluate", 1, None) as bar:
        bar.update(0.25)
        assert "25%" in capsys.readouterr().err
