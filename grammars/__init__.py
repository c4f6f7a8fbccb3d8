"""The Lark grammars that define the rule language."""
