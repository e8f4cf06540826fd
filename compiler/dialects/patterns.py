"""The instructions of a regular expression's program.

Each is WORDS int32: its kind, the instruction that comes next, and two arguments.
"""

WORDS = 4
(
    CLASS,  # takes a character; the arguments are the start and the length of its ranges
    ANY_BYTE,
    FORK,  # the argument is another instruction to go on from, with lower priority
    SAVE,  # the position, under the argument's number: 2g where group g starts, 2g + 1 at its end
    TEST,  # the argument is one of those below
    MATCH,
) = range(6)
BEGIN_TEXT, END_TEXT, BEGIN_LINE, END_LINE, WORD_BOUNDARY, NO_WORD_BOUNDARY = range(6)

# Stands for an overlong or too large sequence. As in RE2, a class with all from U+0080 on has it.
MALFORMED = 0x110000
