"""The intermediate representation: a hash-consed dataflow graph, and automata."""
