//! Providers whose URL depends on a region, a project, the model or the kind of key.

use anyhow::{Context, Result, ensure};
use hermes_home::config::Settings;
use hermes_proto::hint::HERMES;

use super::PartialEndpoint;
use crate::base_url::BaseUrl;
use crate::key::Key;
use crate::providers::{AZURE, BEDROCK, KIMI, Provider, VERTEX};

const VERTEX_KEY_COMMAND: &str = "gcloud auth application-default print-access-token";
const KIMI_PLAN_KEY_PREFIX: &str = "sk-kimi-";
const KIMI_PLAN_URL: &str = "https://api.kimi.com/coding";
const CLOUD_HOSTS: [&str; 3] = [".api.aws", ".azure.com", "aiplatform.googleapis.com"];

/// Builds the URL of Bedrock, Vertex or Azure from the settings. Other providers give `None`.
pub fn default_url_for(provider: &Provider, settings: &Settings) -> Result<Option<BaseUrl>> {
    let (config, env) = (&settings.config, &settings.env);
    let first = |names: &[&str]| names.iter().find_map(|name| env.value(name));
    let url = if *provider == BEDROCK {
        let region =
            config.bedrock.region.as_deref().or(first(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
        bedrock_url(url_part("bedrock.region", region.unwrap_or("us-east-1"))?)
    } else if *provider == VERTEX {
        let project = config.vertex.project_id.as_deref();
        let project =
            project.or(first(&["VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"])).context(format!(
                "vertex needs a project; run \
             `{HERMES} config set vertex.project_id \"$(gcloud config get project)\"`"
            ))?;
        let region = config.vertex.region.as_deref().or(first(&["VERTEX_REGION"]));
        let region = url_part("vertex.region", region.unwrap_or("global"))?;
        let prefix = if region == "global" { String::new() } else { format!("{region}-") };
        let project = url_part("vertex.project_id", project)?;
        format!(
            "https://{prefix}aiplatform.googleapis.com/v1/projects/{project}/locations/{region}"
        )
    } else if *provider == AZURE {
        let url = env.value("AZURE_OPENAI_ENDPOINT").context(
            format!("Azure needs the URL of your resource, such as https://NAME.openai.azure.com; put it in \
             `model.base_url` with `{HERMES} config edit`"),
        )?;
        url.to_owned()
    } else {
        return Ok(None);
    };
    BaseUrl::parse(provider.id, &url).map(Some)
}

/// A name that could hold a `/` or an `@` could send the key to another host.
fn url_part<'a>(key: &str, name: &'a str) -> Result<&'a str> {
    ensure!(
        name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
        "{key} may hold only letters, digits and `-`; correct it with `{HERMES} config edit`"
    );
    Ok(name)
}

fn bedrock_url(region: &str) -> String {
    format!("https://bedrock-mantle.{region}.api.aws/anthropic")
}

impl PartialEndpoint<'_> {
    pub(super) fn is_at_cloud(&self) -> bool {
        CLOUD_HOSTS.iter().any(|host| self.url.host().ends_with(host))
    }

    /// Changes the URL to the one within the provider's service that serves this model and key.
    pub(super) fn resolve_url(&mut self, settings: &Settings) -> Result<()> {
        let (provider, model) = (self.provider, self.model.or(self.provider.default_model));
        let is_claude = model.is_some_and(|model| model.contains("claude"));
        if *provider == BEDROCK {
            // The Python program writes the URL and the mode of Bedrock's older API.
            let older = self.url.host().strip_prefix("bedrock-runtime.");
            if let Some(region) = older.and_then(|rest| rest.strip_suffix(".amazonaws.com")) {
                self.url = BaseUrl::parse("its base_url", &bedrock_url(region))?;
            }
            self.api_mode.take_if(|mode| *mode == "bedrock_converse");
            if self.is_at_cloud() && self.url.ends_in("anthropic") && !is_claude {
                self.url = self.url.with_path("/v1");
            }
        } else if *provider == AZURE && matches!(self.url.path(), "" | "/openai") {
            self.url = self.url.with_path(if is_claude { "/anthropic" } else { "/openai/v1" });
        } else if *provider == VERTEX && self.is_at_cloud() {
            if !self.url.is_vertex() {
                self.url = default_url_for(provider, settings)?.context("vertex has no URL")?;
            }
            let of_gcloud = || Key::of_command(&self.section, VERTEX_KEY_COMMAND, &settings.env);
            self.key = self.key.take().or_else(|| Some(of_gcloud()));
        } else if self.url.is_service_of(&KIMI)
            && self.key.as_ref().is_some_and(|key| key.starts_with(KIMI_PLAN_KEY_PREFIX))
        {
            (self.provider, self.url) = (&KIMI, BaseUrl::parse("", KIMI_PLAN_URL)?);
            self.model.get_or_insert("kimi-for-coding");
        }
        Ok(())
    }
}
