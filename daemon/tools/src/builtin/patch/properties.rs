//! Seeded property tests of both kinds of patch. `PROPTEST_CASES` makes the run longer.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::hunks::tests::patched;
use super::{hunks, replace, v4a};

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..<_>::default() }
}

/// Makes text from only a few pieces, so that they collide often.
fn random_text(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..most).prop_map(|pieces| pieces.concat())
}

const TEXT: &[&str] = &["a", "b", "é", "—", " ", "  ", "\t", "\n", "\n", "\r\n", "\r", "\u{feff}"];
const PLAIN: &[&str] = &["a", "b", "é", " ", "\t", "\n"];
const PATCH: &[&str] = &[
    "\n+",
    "\n-",
    "\n ",
    "\n",
    "\n@@",
    "\n@@ a",
    "a",
    "b",
    "é",
    " ",
    "\t",
    "\r",
    "\n*** End of File",
    "\n*** Update File: f",
    "\n*** Add File: f",
    "\n*** Move to: g",
    "\n*** End Patch",
];

/// Lines that all differ, each with its depth.
fn program() -> impl Strategy<Value = Vec<(usize, String)>> {
    vec(0..4usize, 1..20).prop_map(|depths| {
        depths.into_iter().enumerate().map(|(at, depth)| (depth, format!("line({at});"))).collect()
    })
}

fn render(lines: &[(usize, String)], lead: &str, unit: &str, end: &str) -> String {
    lines.iter().map(|(depth, text)| format!("{lead}{}{text}{end}", unit.repeat(*depth))).collect()
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_replacement_panics_or_loses_the_byte_order_mark(
        file in random_text(TEXT, 24), old in random_text(TEXT, 6), new in random_text(TEXT, 6), all: bool,
    ) {
        if let Ok(result) = replace::apply(file.as_bytes(), &old, &new, all) {
            let result = String::from_utf8(result)?;
            prop_assert!(!file.starts_with('\u{feff}') || result.starts_with('\u{feff}'), "{result:?}");
        }
    }

    #[test]
    fn no_patch_panics(file in random_text(TEXT, 24), patch in random_text(PATCH, 14)) {
        for section in v4a::parse(&format!("*** Update File: f{patch}")).unwrap_or_default() {
            if let v4a::FileAction::Update(hunks) = section.action
                && let Ok(result) = hunks::apply(file.as_bytes(), &hunks)
            {
                String::from_utf8(result)?;
            }
        }
    }

    #[test]
    fn an_exact_replacement_is_the_plain_one_in_either_kind_of_line_end(
        file in random_text(PLAIN, 30), old in random_text(PLAIN, 4), new in random_text(PLAIN, 4), all: bool, crlf: bool,
    ) {
        let file = format!("{old}{file}\n");
        let places = (0..file.len()).filter(|&at| file.as_bytes()[at..].starts_with(old.as_bytes()));
        let clear = !old.is_empty() && old != new && (all || places.count() == 1);
        let stored = |text: &str| text.replace('\n', if crlf { "\r\n" } else { "\n" }).into_bytes();
        let result = replace::apply(&stored(&file), &old, &new, all).ok();
        prop_assert_eq!(result, clear.then(|| stored(&file.replace(&old, &new))));
    }

    #[test]
    fn spaces_typed_for_tabs_land_as_tabs(mut lines in program(), at: Index, depth in 0..4usize) {
        lines.push((1, "last();".into()));
        let mut wanted = lines.clone();
        wanted.insert(at.index(lines.len() + 1), (depth, "new();".into()));
        let (old, new) = (render(&lines, "", "    ", "\n"), render(&wanted, "", "    ", "\n"));
        let result = replace::apply(render(&lines, "", "\t", "\r\n").as_bytes(), &old, &new, false);
        prop_assert_eq!(String::from_utf8(result.unwrap())?, render(&wanted, "", "\t", "\r\n"));
    }

    #[test]
    fn the_diff_of_two_files_patches_one_into_the_other(
        lines in program(), changes in vec((any::<Index>(), any::<bool>()), 1..5),
        radius in 1..4usize, end in select(&["\n", "\r\n"][..]), lead in select(&["", "  "][..]),
    ) {
        let mut wanted = lines.clone();
        for (number, (at, remove)) in changes.iter().enumerate() {
            if *remove && wanted.len() > 1 {
                wanted.remove(at.index(wanted.len()));
            } else {
                wanted.insert(at.index(wanted.len() + 1), (1, format!("new({number});")));
            }
        }
        let (old, new) = (render(&lines, "", "  ", "\n"), render(&wanted, "", "  ", "\n"));
        if old != new {
            let diff = similar::TextDiff::from_lines(&old, &new);
            let hunks = diff.unified_diff().context_radius(radius).to_string();
            let result = patched(&render(&lines, lead, "  ", end), &hunks).unwrap();
            prop_assert_eq!(result, render(&wanted, lead, "  ", end));
        }
    }
}
