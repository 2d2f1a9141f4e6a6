//! A progress bar on stderr. It shows only on a terminal, and is wiped when it is dropped.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bar(label: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} {msg}");
    let style = style.expect("the template is valid");
    ProgressBar::new(0).with_style(style).with_prefix(label).with_finish(ProgressFinish::AndClear)
}
