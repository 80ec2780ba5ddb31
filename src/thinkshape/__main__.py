from thinkshape.cli.main import main

main()
