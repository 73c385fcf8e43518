//! Tables, logfmt, `--records` and compressed input.
