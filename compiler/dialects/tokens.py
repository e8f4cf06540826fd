"""The numbers in tokenizers' tables, on which `ops/text` and `native/text` agree."""

# A trie is a double array with two int32 for each node, of which the root is the first. One is
# the node's base, shifted left by LABEL_BITS, plus its label. The other is its value, or -1. The
# child for a byte is at `base ^ byte`, if it has that label.
LABEL_BITS, NO_LABEL = 9, 256

# A character's properties for a normal form: its combining class, these flags, and from
# MAPPING_SHIFT on where its decomposition starts, if it has one.
MAY_CHANGE = 1 << 8
JOINS_PREVIOUS, JOINS_NEXT = 1 << 9, 1 << 10  # it may be reordered or composed with that
MAPPING_SHIFT = 11
MAX_SECONDS = 256  # characters that are the second of a composed pair

# A word piece is as in tensorflow-text's trie: its id from ID_SHIFT on, and this flag.
IS_SUFFIX, ID_SHIFT = 1 << 30, 8
IN_WORD, WHITE_SPACE, PUNCTUATION = range(3)

# SentencePiece's own numbers for its algorithms, and one for tensorflow-text's fast form.
UNIGRAM, BYTE_PAIRS, WORDS, CHARACTERS, FAST_UNIGRAM = range(1, 6)

# What rules of rewriting do with spaces, and whether they make each malformed byte U+FFFD.
ADDS_PREFIX, ADDS_SUFFIX, TRIMS, ESCAPES, REPAIRS = 1, 2, 4, 8, 16
MAY_JOIN = 256  # marks a plain byte that starts a key if one past ASCII follows it
SPACE = "▁".encode()  # what an escaped space is
