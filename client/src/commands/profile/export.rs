//! `hermes profile export`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::app::App;
use crate::profiles::pack::pack;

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
    let left_out = pack(&home, &archive)?;
    let left_out: Vec<_> = left_out.iter().map(|path| path.to_string_lossy()).collect();
    let done =
        json!({"name": home.name(), "path": archive.to_string_lossy(), "left_out": left_out});
    app.print(&done, |_| {
        outln!("Exported `{}` to {}, without its keys.", home.name(), archive.display());
        if !left_out.is_empty() {
            note!("Left out, as links or as places that hold logins: {}", left_out.join(", "));
        }
    })
}
