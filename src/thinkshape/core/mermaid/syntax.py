"""Pattern fragments that several modules share. `*+` and `++` never backtrack, which keeps scans linear."""

BLANKS = r"[^\S\n]*+"
DIRECTION = r"(?:TB|TD|BT|LR|RL)"
ENTITY_TAIL = r"[A-Za-z0-9_]++;"

KEYWORD = (
    r"(?a:(?:end|graph|flowchart|subgraph|style|linkStyle|classDef|class|interpolate|swimlane-beta"
    r"|_self|_blank|_parent|_top)\b|(?:click|call|href)\s|accTitle\s*+:|accDescr\s*+[:{])"
)

# Mermaid glues an id together from pieces, and tries keywords and links first at the start of each.
# So `step_end` is an id, but `1end` and the `x` of `x-->y` are not.
_ID_PIECE = (
    rf"(?!{KEYWORD}|[xo]?(?:--|==|-\.|\.++-)|#{ENTITY_TAIL}|:::|\")"
    r"(?:[0-9]++|[#&,*:]|(?a:v\b|default\b)"
    rf"|(?:[A-Za-z0-9!\"$%&'*+.`?\\_/]|#(?!{ENTITY_TAIL})|-(?![->.]))++"
    r"|-|(?![\x00-\x7f\U00010000-\U0010ffff])[^\W\d])"
)
STRICT_ID = rf"(?:{_ID_PIECE})++"

# An id as its writer means it: it stops before a comma, an ampersand, a wrong arrow or a full stop.
LOOSE_ID = r"\$?\w(?:[\w'?!$%*+]|[-./:](?=\w))*+"

STRICT_ARROW = r"(?:[xo<]?(?:--++[xo>]|---++|==++[xo>]|===++|-?\.++-[xo>]?)|~~~++)"
WRONG_ARROW = r"(?:<?[-=–—−.~]{1,8}+(?: -{1,8}+)? ?(?:>{1,2}+|&gt;)|[-–—]{0,2}+[→⟶⇒⟹➔➜➡↔]\ufe0f?)"
BACKWARD_ARROW = r"(?:<[-=]{1,2}+|[←⟵⇐])"
LINK_START = rf"(?:[xo<]?(?:--|==|-\.|\.++-)|~~~|{WRONG_ARROW}|{BACKWARD_ARROW})"

# A node and whatever shows that it is one, rather than the first word of a sentence.
NODE_AHEAD = rf"{LOOSE_ID}(?:[\[({{>]|@\{{|{BLANKS}(?:[\[({{&;:\n]|%%|\Z|{LINK_START}))"
