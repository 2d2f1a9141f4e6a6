//! `hermes completion`

use anyhow::Result;
use clap::CommandFactory;

use crate::cli::Cli;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "To install it:
  bash   echo 'source <(hermes completion bash)' >> ~/.bashrc
  zsh    echo 'source <(hermes completion zsh)' >> ~/.zshrc     (after compinit)
  fish   hermes completion fish > ~/.config/fish/completions/hermes.fish")]
pub struct Args {
    shell: Shell,
}

#[derive(Clone, clap::ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub fn run(args: Args) -> Result<()> {
    let shell = match args.shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    // Into memory, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "hermes", &mut script);
    output::raw(script);
    Ok(())
}
