//! The built-in tools: one file a tool, with a folder of the same name for its parts.

mod clarify;
mod cronjob;
pub mod delegate_task;
mod execute_code;
mod kanban;
mod memory;
pub(crate) mod patch;
mod process;
mod read_file;
mod search_files;
pub mod send_message;
mod session_search;
mod skill_manage;
mod skill_view;
mod skills_list;
mod terminal;
mod todo;
pub mod web_extract;
mod web_search;
mod write_file;

use crate::Tool;

/// Every built-in tool, in the order in which a model is told of them.
pub(crate) const TOOLS: &[&dyn Tool] = &[
    &terminal::Terminal,
    &process::Process,
    &read_file::ReadFile,
    &write_file::WriteFile,
    &patch::Patch,
    &search_files::SearchFiles,
    &web_search::WebSearch,
    &web_extract::WebExtract,
    &execute_code::ExecuteCode,
    &todo::TodoList,
    &session_search::SessionSearch,
    &clarify::Clarify,
    &delegate_task::DelegateTask,
    &cronjob::Cronjob,
    &memory::Memory,
    &skills_list::SkillsList,
    &skill_view::SkillView,
    &skill_manage::SkillManage,
    &send_message::SendMessage,
    &kanban::KanbanTool::Show,
    &kanban::KanbanTool::List,
    &kanban::KanbanTool::Create,
    &kanban::KanbanTool::Complete,
    &kanban::KanbanTool::Block,
    &kanban::KanbanTool::Unblock,
    &kanban::KanbanTool::Comment,
    &kanban::KanbanTool::Link,
    &kanban::KanbanTool::Attach,
    &kanban::KanbanTool::Attachments,
    &kanban::KanbanTool::RequestReview,
    &kanban::KanbanTool::RequestChanges,
];
