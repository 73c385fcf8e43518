//! A scripted server, and a way to run the binary.
