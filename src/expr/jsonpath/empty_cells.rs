//! In a condition on a table, an empty cell equals both `""` and `null`.

use regex::{Captures, Regex};

/// Rewrites each comparison of a query with `null` or `""` in a filter, so that it compares with both.
pub fn compare_with_both(filter: &str) -> String {
    const STRING: &str = r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*""#;
    const EMPTY: &str = r#"(?:null|''|"")"#;
    let query = format!(r"([@$](?:\.\w+|\[\s*(?:{STRING}|-?\d+)\s*\])*)");
    // A string is matched too, so that text inside it is not taken for a comparison.
    let pattern = format!(r"{query}\s*([=!]=)\s*{EMPTY}|{EMPTY}\s*([=!]=)\s*{query}|{STRING}");
    let rewrite = |found: &Captures| {
        let text = |one, other| {
            found
                .get(one)
                .or(found.get(other))
                .map(|part| part.as_str())
        };
        match (text(1, 4), text(2, 3)) {
            (Some(query), Some("==")) => format!("({query} == null || {query} == '')"),
            (Some(query), _) => format!("({query} != null && {query} != '')"),
            _ => found[0].to_owned(),
        }
    };
    let pattern = Regex::new(&pattern).expect("the pattern is a valid constant");
    pattern.replace_all(filter, rewrite).into_owned()
}
