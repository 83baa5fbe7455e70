use proptest::prelude::*;

use super::*;

fn normalized(sql: &str) -> String {
    Statement::parse(sql).unwrap().normalized
}

#[test]
fn only_space_comments_and_the_case_of_unquoted_words_are_normalized_away() {
    assert_eq!(normalized("\u{feff}select  A\r\n-- why\nFROM t;"), normalized("SELECT a /* so */ from T"));
    let texts = ["'a'", "'A'", "a", "\"A\"", "'a''b'", "'a''''b'", "'a' b", "'a b'", "1", "'1'", "1.0"];
    let distinct: std::collections::HashSet<_> =
        texts.iter().map(|text| normalized(&format!("SELECT {text}"))).collect();
    assert_eq!(distinct.len(), texts.len());
}

#[test]
fn a_comment_ends_with_its_line_however_that_ends() {
    for end in ["\n", "\r\n", "\r"] {
        let sql = format!("SELECT a FROM t -- why{end}WHERE b{end}-- so{end}");
        assert_eq!(normalized(&sql), normalized("SELECT a FROM t WHERE b"));
        let predicate = parse_expression(&format!("1 = 1 -- why{end}AND false"), [].into_iter());
        assert_eq!(predicate.unwrap().to_string(), "1 = 1 AND false");
    }
    assert_ne!(normalized("SELECT '\r' -- why\r\n"), normalized("SELECT '\n'"));
}

#[test]
fn an_expression_is_all_of_its_text() {
    assert_eq!(
        parse_expression("a = userid -- why", ["a", "userId"].into_iter()).unwrap().to_string(),
        r#""a" = "userId""#
    );
    for text in ["", "a = 1;", "a = 1 b", "a = 1 AS b", "a = 1) OR (true", "a, b"] {
        assert!(parse_expression(text, [].into_iter()).is_err(), "{text}");
    }
}

const WORDS: &str = "SELECT WITH t AS ( ) FROM 1 , * ; INTO DELETE INSERT EXPLAIN ANALYZE VALUES COPY TO 'f' UNION SET";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn any_words_are_a_query_or_the_senders_fault(
        words in prop::collection::vec(prop::sample::select(WORDS.split(' ').collect::<Vec<_>>()), 0..9),
    ) {
        for start in ["", "SELECT ", "WITH t AS ("] {
            match Statement::parse(&format!("{start}{}", words.join(" "))) {
                Ok(mut statement) => prop_assert!(query_of(&mut statement.tree).is_ok()),
                Err(error) => prop_assert_eq!(error.status(), 400),
            }
        }
    }
}
