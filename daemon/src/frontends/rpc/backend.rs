//! `backend.*`

use hermes_home::config::Settings;
use hermes_home::create_private_dir;
use hermes_proto::error::Error;
use hermes_proto::methods::{CheckBackend, CheckedBackend};

use super::{Caller, Table};

pub fn register(table: &mut Table) {
    table.method(|c: Caller, CheckBackend { env, backend }| async move {
        let services = &c.sessions().services;
        let checked = async {
            let mut settings = Settings::load(&services.home, &env.unwrap_or_default())?;
            let backend = backend.unwrap_or(settings.config.terminal.backend);
            settings.config.terminal.backend = backend.clone();
            // Not the client's folder, which may be one that no sandbox is given.
            let workspace = services.home.join("workspace");
            create_private_dir(&workspace)?;
            services.backends.check(&settings, &workspace).await?;
            anyhow::Ok(CheckedBackend { backend })
        };
        checked.await.map_err(Error::of_config)
    });
}
