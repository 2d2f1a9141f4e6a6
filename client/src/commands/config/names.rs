//! Classifying config keys as ours, the Python program's or misspelt.

use hermes_home::config::schema::{Setting, Shape};
use hermes_home::config::{self, Config, OLDER_NAMES};

/// The keys of the Python program (0.19) by section. One that we come to act on may stay listed.
const PYTHON_KEYS: &[(&str, &str)] = &[
    (
        "",
        "always_log_local auxiliary bedrock browser channel_prompts checkpoints code_execution \
         compression computer_use context credential_pool_strategies cron curator custom_providers \
         dashboard desktop discord display fallback_model fallback_providers \
         filter_silence_narration gateway goals group_sessions_per_user honcho hooks \
         hooks_auto_accept human_delay image_gen kanban known_plugin_toolsets logging lsp matrix \
         mattermost max_concurrent_sessions max_live_sessions mcp mcp_discovery_timeout mcp_servers \
         moa model_catalog multiplex_profiles network onboarding openrouter \
         paste_collapse_char_threshold paste_collapse_threshold paste_collapse_threshold_fallback \
         personalities platform_hints platforms plugins prefill_messages_file privacy \
         profile_routes prompt_caching provider_routing providers quick_commands require_mention \
         reset_triggers secrets server_actions session_reset sessions signal slack \
         smart_model_routing streaming stt stt_echo_transcripts telegram thread_sessions_per_user \
         timezone tool_loop_guardrails tools toolsets tts unauthorized_dm_behavior updates vertex \
         video_gen voice web whatsapp x_search",
    ),
    ("model", "api_mode"),
    (
        "kanban",
        "auto_decompose auto_decompose_per_tick auto_promote_children auto_subscribe_on_create \
         default_workdir dispatch_in_gateway dispatch_interval_seconds \
         dispatch_stale_timeout_seconds max_spawn notify_in_gateway orchestrator_profile \
         reconcile_orphans review_dispatch worker_log_backup_count worker_log_rotate_bytes",
    ),
    (
        "cron",
        "chronos max_parallel_jobs mirror_delivery provider script_timeout_seconds session_db_timeout_seconds wrap_response",
    ),
    (
        "compression",
        "abort_on_summary_failure codex_app_server_auto codex_gpt55_autoraise \
         codex_gpt55_autoraise_notice hygiene_hard_message_limit in_place protect_first_n \
         protect_last_n",
    ),
    (
        "agent",
        "api_max_retries clarify_timeout coding_context coding_instructions environment_hint \
         environment_probe gateway_auto_continue_freshness gateway_notify_interval gateway_timeout \
         gateway_timeout_warning image_input_mode intent_ack_continuation \
         local_stream_stale_timeout max_verify_nudges parallel_tool_call_guidance personalities \
         reasoning_effort reasoning_overrides service_tier system_prompt \
         task_completion_guidance tool_use_enforcement verbose verify_guidance verify_on_stop",
    ),
    (
        "delegation",
        "api_mode compression_threshold_tokens gateway_mode independent_completions \
         inherit_mcp_toolsets max_async_children oneshot_max_children reasoning_effort \
         subagent_auto_approve worktree_isolation",
    ),
    (
        "terminal",
        "auto_source_bashrc container_cpu container_disk container_memory container_persistent \
         credential_files cwd daemon_term_grace_seconds daytona_image docker_env docker_extra_args \
         docker_forward_env docker_image docker_mount_cwd_to_workspace docker_network \
         docker_orphan_reaper docker_persist_across_processes docker_run_as_host_user \
         docker_volumes env_passthrough home_mode lifetime_seconds modal_image modal_mode \
         persistent_shell sandbox_dir shell_init_files singularity_image ssh_host ssh_key ssh_port \
         ssh_user vercel_runtime",
    ),
    ("memory", "flush_min_turns nudge_interval provider"),
    (
        "skills",
        "config creation_nudge_interval guard_agent_created inline_shell inline_shell_timeout \
         platform_disabled",
    ),
];

/// Which program acts on a config key.
#[derive(PartialEq, Eq)]
pub enum KeySupport {
    Ours,
    PythonOnly,
    Unknown,
}

pub fn support(key: &str) -> KeySupport {
    let is_older = OLDER_NAMES.iter().any(|(old, _)| *old == key);
    let is_item = |(list, _)| matches!(config::shape_of(list), Some(Shape::List));
    let is_ours = config::shape_of(key).is_some() || key.rsplit_once('.').is_some_and(is_item);
    let holds_key = |name: String| {
        key.strip_prefix(&name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    if is_ours || is_older || config::is_variable(key) || key == "_config_version" {
        KeySupport::Ours
    } else if python_keys().any(holds_key) {
        KeySupport::PythonOnly
    } else {
        KeySupport::Unknown
    }
}

/// Why a key has no effect, if it has none.
pub fn why_ignored(key: &str) -> Option<String> {
    match support(key) {
        KeySupport::Ours => None,
        KeySupport::PythonOnly => {
            Some(format!("`{key}` is a key of the Python program that is not acted on"))
        }
        KeySupport::Unknown => Some(format!("`{key}` is not a known key{}", suggestion(key))),
    }
}

/// The end of a sentence about a key that may be misspelt, or in the wrong section.
pub fn suggestion(key: &str) -> String {
    if support(key) != KeySupport::Unknown {
        return String::new();
    }
    let mut known = Vec::new();
    our_keys("", Config::shape(), &mut known);
    let key = key.to_lowercase().replace('-', "_");
    let name = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let elsewhere = known.iter().find(|known| name(known) == name(&key)).cloned();
    let distances = known.into_iter().chain(python_keys());
    let distances = distances.map(|known| (strsim::damerau_levenshtein(&key, &known), known));
    let nearest = distances.min_by_key(|(distance, _)| *distance);
    let nearest = nearest.filter(|(distance, _)| *distance <= (name(&key).len() / 3).clamp(1, 3));
    let meant = nearest.map(|(_, known)| known).or(elsewhere);
    meant.map_or_else(String::new, |known| format!("; did you mean `{known}`?"))
}

fn our_keys(above: &str, shape: Shape, keys: &mut Vec<String>) {
    for (name, shape) in shape.fields() {
        keys.push(format!("{above}{name}"));
        our_keys(&format!("{above}{name}."), shape(), keys);
    }
}

fn python_keys() -> impl Iterator<Item = String> {
    let keys = PYTHON_KEYS.iter().flat_map(|(section, names)| {
        let dot = if section.is_empty() { "" } else { "." };
        names.split(' ').map(move |name| format!("{section}{dot}{name}"))
    });
    keys.chain(config::PYTHON_SAFETY_KEYS.map(String::from))
}
