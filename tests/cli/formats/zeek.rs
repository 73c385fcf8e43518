//! Zeek's TSV logs.

use super::{look_up, upper};
use crate::support::{Server, gzip};

const LOG: &str = "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n#path\tdns\n\
    #fields\tts\tk\tid.orig_p\tAA\tTTLs\tquery\n#types\ttime\tstring\tport\tbool\tvector[interval]\tstring\n\
    1.500000\ta\t53\tT\t1.0,2.5\tcaf\\xc3\\xa9\\x09\\\\\n\
    2.0\tb\t-\tF\t(empty)\t(empty)\n\
    #close\t2024\n\
    #separator \\x09\n#fields\tk\tn\n#types\tstring\tstring\nc\t7\n";

#[test]
fn a_log_is_read_with_no_flag_and_its_declared_types() {
    let server = Server::start(upper);
    for name in ["dns.log.gz", "dns.tsv.gz"] {
        let output = look_up(&server).arg(name).file(name, gzip(LOG)).run();
        output.assert_code(0).assert_lines(&[
            r#"{"ts":1.500000,"k":"a","id.orig_p":53,"AA":true,"TTLs":[1.0,2.5],"query":"café\t\\","v":"A"}"#,
            r#"{"ts":2.0,"k":"b","AA":false,"TTLs":[],"query":"","v":"B"}"#,
            r#"{"k":"c","n":"7","v":"C"}"#,
        ]);
    }
}

#[test]
fn a_row_that_is_cut_off_fails() {
    let server = Server::start(upper);
    let output = look_up(&server).stdin(format!("{LOG}d")).run();
    output
        .assert_code(1)
        .assert_stderr_has("stdin:15: the row does not have one cell");
}
