//! The `singularity` backend against a real Apptainer, as an ordinary user.

use std::path::PathBuf;
use std::process::Command;

use super::{BackendTarget, Machines, component, path_with};
use crate::support::*;

/// The script runs one test at a time, so every instance is this test's.
struct Apptainer(Vec<(&'static str, String)>);

fn singularity(hermes: &Hermes) -> BackendTarget {
    let env = vec![
        path_with(hermes, &PathBuf::from(component("TEST_APPTAINER_BIN"))),
        ("APPTAINER_CONFIGDIR", hermes.scratch("apptainer").display().to_string()),
    ];
    BackendTarget {
        config: format!("backend: singularity\nsingularity_image: {}", component("TEST_IMAGE")),
        machines: Some(Box::new(Apptainer(env.clone()))),
        env,
        ..BackendTarget::default()
    }
}

impl Apptainer {
    fn instance(&self, args: &[&str]) -> Output {
        Command::new("apptainer").envs(self.0.clone()).arg("instance").args(args).run()
    }
}

impl Machines for Apptainer {
    fn count(&self) -> usize {
        self.instance(&["list", "--json"]).json()["instances"].items().len()
    }

    fn destroy(&self) {
        self.instance(&["stop", "--force", "hermes-*"]);
    }
}

conformance!(
    #[ignore = "needs Apptainer: packaging/components/singularity.sh"]
    singularity
);
