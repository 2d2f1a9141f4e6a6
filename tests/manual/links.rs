//! Every link within the manual leads to a file, and to a heading if it names one.

use std::fs::read_to_string;

use super::pages_in;

/// The lines outside blocks of code.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    let mut in_code = false;
    page.lines().filter(move |line| {
        in_code ^= line.trim_start().starts_with("```");
        !in_code
    })
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&it| it.is_alphanumeric() || it == '-' || it == '_').collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for path in [".", "docs", "docs/reference"].into_iter().flat_map(pages_in) {
        let page = read_to_string(&path).unwrap();
        let starts = prose(&page).flat_map(|line| line.split("](").skip(1));
        for link in starts.filter_map(|it| it.split(')').next()).filter(|it| !it.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                let text = read_to_string(&target).unwrap();
                prose(&text).any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            if !(target.exists() && (wanted.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}
