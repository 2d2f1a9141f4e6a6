//! `hermes profile export`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::app::App;
use crate::profiles::pack::{Omissions, pack};

#[derive(clap::Args)]
pub struct Args {
    /// The profile; the selected one if left out
    name: Option<String>,
    /// The file to write [default: NAME.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let home = super::named_or_selected(args.name.as_deref(), app)?;
    let mut archive = std::path::absolute(args.output.unwrap_or(".".into()))?;
    if archive.is_dir() {
        archive.push(format!("{}.tar.gz", home.name()));
    }
    let Omissions { left_out, masked } = pack(&home, &archive)?;
    let [left_out, masked] = [&left_out, &masked]
        .map(|paths| Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())));
    let path = archive.to_string_lossy();
    let done = json!({"name": home.name(), "path": path, "left_out": left_out, "masked": masked});
    app.print(&done, |_| {
        outln!("Exported `{}` to {}, without its keys.", home.name(), archive.display());
        if !left_out.is_empty() {
            note!("Left out: {}", left_out.join(", "));
        }
        if !masked.is_empty() {
            note!("Secrets are masked in: {}", masked.join(", "));
        }
    })
}
