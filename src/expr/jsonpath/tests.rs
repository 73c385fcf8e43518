use super::{Filter, Query};
use crate::capsule::Outline;

fn select(query: &str, json: &str) -> String {
    let outline = Outline::of_valid(json.as_bytes());
    let found = Query::parse(query)
        .unwrap()
        .select(json.as_bytes(), &outline);
    String::from_utf8(found.join(&b' ')).unwrap()
}

fn holds(filter: &str, json: &str) -> bool {
    let outline = Outline::of_valid(json.as_bytes());
    Filter::parse(filter)
        .unwrap()
        .matches(json.as_bytes(), &outline)
}

#[test]
fn results_keep_their_bytes() {
    let json = r#" { "a" : [ 1.10 , 12345678901234567890123, "\u00e9\ud800\"]", {"b": [ ]} ] } "#;
    assert_eq!(
        select("$.a[*]", json),
        r#"1.10 12345678901234567890123 "\u00e9\ud800\"]" {"b": [ ]}"#
    );
    assert_eq!(select("$..b", json), "[ ]");
    let query = Query::parse("$[?@ != 'a']").unwrap();
    let json = b"[\"a\",\"\xff\\n\"]";
    assert_eq!(
        query.select(json, &Outline::of_valid(json))[..],
        [b"\"\xff\\n\""]
    );
}

#[test]
fn the_last_duplicate_counts() {
    let json = r#"{"a":1,"b":2,"\u0061":3}"#;
    assert_eq!(select("$.a", json), "3");
    assert_eq!(select("$.*", json), "3 2");
    assert!(holds("length(@) == 2", json));
    assert!(holds(
        "@[0] == @[1]",
        r#"[{"a":1,"b":2,"a":3},{"b":2.0,"a":3}]"#
    ));
}

#[test]
fn selectors_go_in_the_standards_order() {
    assert_eq!(
        select("$..['a','d']", r#"[{"a":1,"d":2},{"a":3,"d":4}]"#),
        "1 2 3 4"
    );
    assert_eq!(select("$[::-2]", "[0,1,2,3,4]"), "4 2 0");
    assert_eq!(select("$[3:0:-1]", "[0,1,2,3,4]"), "3 2 1");
    assert_eq!(select("$[-2:,-1,-9]", "[0,1,2,3,4]"), "3 4 4");
    assert_eq!(select("$[?@[?@>1]]", "[[0],[0,1],[0,2]]"), "[0,2]");
}

#[test]
fn numbers_compare_exactly() {
    let ascending = "-1e400 -9007199254740993 -9007199254740992 -0.11 -0.1 0 1e-400 1e-20 0.1 1 1.5 \
                     9007199254740992 9007199254740993 12345678901234567890123 \
                     12345678901234567890124 1e400";
    for (i, left) in ascending.split(' ').enumerate() {
        for (j, right) in ascending.split(' ').enumerate() {
            assert_eq!(
                holds(&format!("@ < {right}"), left),
                i < j,
                "{left} < {right}"
            );
            assert_eq!(
                holds(&format!("@ == {right}"), left),
                i == j,
                "{left} == {right}"
            );
        }
    }
    assert_eq!(
        select("$[?@ == 100]", "[1e2,100.00,0.1E+3,1000e-1,10]"),
        "1e2 100.00 0.1E+3 1000e-1"
    );
    assert_eq!(select("$[?@ == -0]", r#"[0,-0.0,0e9,"0"]"#), "0 -0.0 0e9");
}

#[test]
fn a_filter_sees_the_whole_document() {
    assert!(holds(
        "@.status >= 400 && @.path != '/'",
        r#"{"status":404}"#
    ));
    assert!(holds("@.status >= 400", r#"{"status":"404"}"#));
    assert!(!holds("@.error", r#"{"error":null}"#));
    assert!(!holds("@.error", "[]"));
    assert!(holds("count(@.hits[*]) == 0", r#"{"hits":[]}"#));
    assert!(holds(
        "@.hits[?@.score > $.least]",
        r#"{"least":1,"hits":[{"score":2}]}"#
    ));
    assert!(holds(
        "match(@.a, 'x|y.') && !match(@.a, 'y') && search(@.a, @.b)",
        r#"{"a":"yz","b":"z"}"#
    ));
}

#[test]
fn only_names_and_indexes_are_singular() {
    let query = Query::parse(r#"$["a\"b"][-1]"#).unwrap();
    let stem = query.stem();
    let steps =
        Vec::from_iter((0..stem.list.len()).map(|at| (stem.name(at, at), stem.list[at].index)));
    assert!(query.is_singular());
    assert_eq!(steps, [(Some(&b"a\"b"[..]), None), (None, Some(-1))]);
    let query = Query::parse("$").unwrap();
    assert!(query.is_singular() && query.stem().is_whole());
    for query in ["$.*", "$..a", "$[0,1]", "$[0:1]", "$[?@]"] {
        assert!(!Query::parse(query).unwrap().is_singular(), "{query}");
    }
}

#[test]
fn mistakes_are_refused_with_a_hint() {
    let error = format!("{:#}", Query::parse("$.content-type.x").unwrap_err());
    assert!(error.contains("['content-type']"), "{error}");
    for (filter, hint) in [
        ("@.error is null", "unexpected word after `error`"),
        ("@.a and @.b", "&&"),
        ("@.a = 1", "=="),
        (".status > 1", "@.status >= 400"),
        ("", "@.status >= 400"),
        ("@.a][?@.b", "one expression"),
        ("@.a.0", "[0]"),
        ("length(@.a)", "must be compared"),
        ("length(@.*) > 1", "one place"),
        ("in(@.a, @.b)", "no function in()"),
        ("match(@.a, 'a)(b')", "invalid pattern"),
        ("@.a == 1.5 5", "invalid filter"),
        ("@.a == 01.5", "invalid filter"),
        ("@.a == 1 2.5", "invalid filter"),
        ("@.a == --1.5", "invalid filter"),
        ("@.a == -1.5e", "invalid filter"),
        (&"(".repeat(100), "deep"),
    ] {
        let error = format!("{:#}", Filter::parse(filter).expect_err(filter));
        assert!(error.contains(hint), "{error}");
    }
}
