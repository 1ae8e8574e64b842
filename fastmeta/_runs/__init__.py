"""Running long work: seeds, blocks, threads and progress."""
