//! `hermes completion`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::cli::Cli;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "To install it:
  bash   echo 'source <(hermes completion bash)' >> ~/.bashrc
  zsh    echo 'source <(hermes completion zsh)' >> ~/.zshrc     (after compinit)
  fish   hermes completion fish > ~/.config/fish/completions/hermes.fish")]
pub struct Args {
    #[arg(required_unless_present = "man_pages")]
    shell: Option<Shell>,
    /// Write the manual pages into this folder instead; for packagers
    #[arg(long, value_name = "FOLDER", conflicts_with = "shell")]
    man_pages: Option<PathBuf>,
}

#[derive(Clone, clap::ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub fn run(args: Args) -> Result<()> {
    let Some(shell) = args.shell else {
        let folder = args.man_pages.unwrap_or_default();
        return std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .with_context(|| format!("cannot write the pages into {}", folder.display()));
    };
    let shell = match shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    // The script is built in memory, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "hermes", &mut script);
    output::raw(script);
    Ok(())
}
