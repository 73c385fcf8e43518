//! Input framing, output files and checkpoints.
