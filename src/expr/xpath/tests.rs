use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::encoding::decode;
use super::{Markup, XPath, evaluate};

fn result(body: &[u8], charset: Option<&str>, expression: &str) -> Result<String, String> {
    let mut results = evaluate(
        Markup {
            charset,
            ..Markup::xml(body)
        },
        &[&XPath::parse(expression).unwrap()],
    )?;
    Ok(String::from_utf8(results.remove(0).unwrap_or(b"nothing".into())).unwrap())
}

fn check(xml: &str, cases: &[(&str, &str)]) {
    for (expression, expected) in cases {
        assert_eq!(
            result(xml.as_bytes(), None, expression).unwrap(),
            *expected,
            "{expression}"
        );
    }
}

#[test]
fn results_have_json_types() {
    check(
        r#"<r><i n="1.50">a<![CDATA[<"]]><b>&#233;</b></i><i n="2"/></r>"#,
        &[
            ("i[1]", r#""a<\"é""#),
            ("/r/i/@n", r#"["1.50","2"]"#),
            ("i[2]", r#""""#),
            ("count(i)", "2"),
            ("sum(i/@n)", "3.5"),
            ("i/@n > 1", "true"),
            ("r", "nothing"),
            ("number(missing)", "nothing"),
        ],
    );
}

#[test]
fn prefixes_mean_what_the_document_says_at_that_place() {
    check(
        r#"<r xmlns="urn:d" xmlns:a="urn:1" xml:lang="en">
             <t>plain</t><a:t a:k="x" k="y">one</a:t><w xmlns:a="urn:2"><a:t>two</a:t></w>
             <u xmlns="">bare</u>
           </r>"#,
        &[
            ("t", r#""plain""#),
            ("u", r#""bare""#),
            ("//a:t", r#"["one","two"]"#),
            ("//a:*", r#"["one","two"]"#),
            ("a:t/@k", r#""y""#),
            ("a:t/@a:k", r#""x""#),
            ("@xml:lang", r#""en""#),
            ("name(a:t)", r#""a:t""#),
            ("namespace-uri(w/a:t)", r#""urn:2""#),
            ("undeclared:t", "nothing"),
        ],
    );
}

#[test]
fn the_mark_outranks_the_charset_which_outranks_the_declaration() {
    let latin = b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>";
    let utf8 = "<?xml version='1.0' encoding='ISO-8859-1'?><a>é</a>";
    let utf16 =
        |text: &str| -> Vec<u8> { text.encode_utf16().flat_map(u16::to_be_bytes).collect() };
    for (body, charset) in [
        (&latin[..], None),
        (latin, Some("utf-8")),
        (utf8.as_bytes(), Some("UTF-8")),
        (&utf16(&format!("\u{feff}{utf8}")), Some("latin1")),
        (&utf16(utf8), None),
        (
            "<?xml version='1.0' encoding='utf-16'?><a>é</a>".as_bytes(),
            None,
        ),
    ] {
        assert_eq!(result(body, charset, ".").unwrap(), r#""é""#);
        assert!(decode(body, charset).ends_with("<a>é</a>"));
    }
    assert!(
        result(b"<a>\xe9</a>", None, ".")
            .unwrap_err()
            .contains("not UTF-8")
    );
    assert_eq!(decode(b"\xe9", None), "\u{fffd}");
}

#[test]
fn entities_expand_within_bounds() {
    let document =
        |entities: &str, content: &str| format!("<!DOCTYPE a [{entities}]><a>{content}</a>");
    check(
        &document(r#"<!ENTITY x "1"><!ENTITY y '&x;2'>"#, "&y;&y;"),
        &[(".", r#""1212""#)],
    );
    let nested = (1..10).map(|level| {
        format!(
            "<!ENTITY e{level} '{}'>",
            format!("&e{};", level - 1).repeat(10)
        )
    });
    let nested = format!("<!ENTITY e0 'ha'>{}", nested.collect::<String>());
    let large = format!("<!ENTITY x '{}'>", "x".repeat(100_000));
    for (xml, cause) in [
        (document(&nested, "&e9;"), "expand"),
        (document(&large, &"&x;".repeat(1000)), "expand"),
        (
            document(
                &format!("<!-- <!ENTITY x ' -->{large}"),
                &"&x;".repeat(1000),
            ),
            "expand",
        ),
        (document("<!ENTITY x '&x;'>", "&x;"), "loop"),
        (
            document("<!ENTITY x SYSTEM 'Cargo.toml'>", "&x;"),
            "unknown entity",
        ),
    ] {
        let error = result(xml.as_bytes(), None, ".").unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn attributes_and_namespaces_in_scope_are_bounded() {
    let many = |name: &str, count| {
        (0..count)
            .map(|n| format!(" {name}{n}='\">'"))
            .collect::<String>()
    };
    let (wide, bound) = (many("a", 1025), many("xmlns:p", 300));
    check(
        &format!("<r{}/>", many("a", 1024)),
        &[("count(@*)", "1024")],
    );
    check(
        &format!(
            "<r><a{bound}/><a{bound}></a><a{bound}><!--<a{wide}>--><![CDATA[<a{wide}>]]></a></r>"
        ),
        &[("count(a)", "3")],
    );
    for (xml, cause) in [
        (
            format!("<!DOCTYPE r [<!ENTITY x '<!--'>]><r{wide}/>"),
            "1024 attributes",
        ),
        (
            format!("<r{bound}><!--</r>--><a{}/></r>", many("xmlns:q", 300)),
            "512 namespaces",
        ),
    ] {
        let error = result(xml.as_bytes(), None, ".").unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn documents_nest_128_deep() {
    let nested = |depth| "<a>".repeat(depth) + &"</a>".repeat(depth);
    check(&nested(128), &[("count(//a)", "128")]);
    for depth in [129, 100_000] {
        assert!(
            result(nested(depth).as_bytes(), None, ".")
                .unwrap_err()
                .contains("128 deep")
        );
    }
}

#[test]
fn wrong_expressions_are_refused_before_any_document() {
    for (expression, cause) in [
        ("a[", "invalid XPath"),
        ("a[ends-with(., 'x')]", "unknown function: ends-with"),
        ("a[true() or $x]", "unbound variable"),
        ("a[count(1)]", "node-set"),
        ("a[contains(.)]", "argument"),
        (&"(".repeat(2000), "deep"),
        (&format!("{}1", "-".repeat(2000)), "deep"),
        (&["1"; 1000].join("+"), "deep"),
    ] {
        let error = format!("{:#}", XPath::parse(expression).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
    let deepest = format!(
        "{}{}{}",
        "self::a[".repeat(16),
        ["1"; 48].join("*"),
        "]".repeat(16)
    );
    check("<a>x</a>", &[(&deepest, r#""x""#)]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn an_expression_that_parses_evaluates(
        expression in r"(a|p:a|p:\*|é|\*|/|//|@|\.|\.\.|\[1\]|\[|\]|\(|\)|\||-|=|'é'|,|count\(|name\(|text\(\)|namespace::|preceding::){1,6}",
    ) {
        if let Ok(xpath) = XPath::parse(&expression) {
            let xml = "<a xmlns:p='u' a='1'><?a b?><p:a>1</p:a><é/><!--c--></a>";
            prop_assert!(evaluate(Markup::xml(xml.as_bytes()), &[&xpath]).is_ok());
        }
    }
}

#[test]
fn the_nearest_sibling_is_the_one_that_the_long_way_finds() {
    let document =
        br#"<r xmlns:p="u"><i>1</i>t<b>2</b><i k="">3</i><p:i>4</p:i><!--c--><i>5<i>6</i></i></r>"#;
    for path in [
        "//i/following-sibling::i[1]",
        "*/preceding-sibling::*[1]",
        "b/following-sibling::p:*[1]",
        "//i[following-sibling::i[1]/@k]",
        "i/following-sibling::i[1][@k]",
        "text()/following-sibling::*[1]",
        "//i/preceding-sibling::i[1]/preceding-sibling::i[1]",
    ] {
        let [short, long] = [path, &path.replace("[1]", "[position()=1]")]
            .map(|path| super::XPath::parse(path).unwrap());
        let found = super::evaluate(Markup::xml(document), &[&short, &long]).unwrap();
        assert!(
            found[0].is_some()
                && found[0] == found[1]
                && short.siblings.is_empty() == path.starts_with("text"),
            "{path}"
        );
    }
}
