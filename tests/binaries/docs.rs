//! The reference pages list exactly what the binaries have.

use std::collections::BTreeSet;

use crate::support::*;

const OPERATIONS: &str = include_str!("../../OPERATIONS.md");
const COMMANDS: &str = include_str!("../../docs/commands.md");
const TABLES: &str = include_str!("../../docs/iceberg.md");

fn words<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
    words.filter(|word| word.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_alphabetic))).collect()
}

#[test]
fn operations_lists_every_metric_and_no_other() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("");
    let scraped = ["/metrics", "/debug/metrics"].map(|path| daemon.get(path).text().to_owned()).concat();
    let served: BTreeSet<_> =
        scraped.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert_eq!(words(OPERATIONS, "needled_"), served);
}

#[test]
fn every_command_has_an_example_and_every_flag_is_documented() {
    let scratch = Scratch::new();
    let help = scratch.run("--help");
    let commands =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = commands.filter(|command| *command != "help").collect();
    assert!(commands.contains(&"query"));
    for command in commands {
        let help = scratch.run(&format!("{command} --help"));
        assert_mentions(&help, &["Example"]);
        assert_eq!(help.contains("--format"), !["daemon", "completions"].contains(&command), "{command}");
        assert_mentions(COMMANDS, &[&format!("needle {command}")]);
        let page = [if command == "daemon" { OPERATIONS } else { COMMANDS }, TABLES].concat();
        let missing: Vec<_> = words(&help, "--").difference(&words(&page, "--")).copied().collect();
        assert!(missing.is_empty(), "needle {command} has the undocumented {missing:?}");
    }
}
