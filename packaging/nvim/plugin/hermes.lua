-- The commands. Nothing else is loaded until one of them runs.

if vim.g.loaded_hermes then
  return
end
vim.g.loaded_hermes = true

if vim.fn.has("nvim-0.10") == 0 then
  vim.api.nvim_echo({ { "hermes: the plugin needs Neovim 0.10 or later", "ErrorMsg" } }, true, {})
  return
end

---@param typed string
---@param line string
---@return string[]
local function complete_id(typed, line)
  local is_first = line:match("^%s*%S+%s+%S*$") ~= nil
  return is_first and require("hermes.state").ids(typed) or {}
end

local command = vim.api.nvim_create_user_command

command("Hermes", function(given)
  require("hermes.tree").open(given.mods)
end, { desc = "Open the live tree of subagents" })

command("HermesSpawn", function(given)
  local actions = require("hermes.actions")
  actions.spawn(given.args, given.range > 0 and actions.excerpt(given.line1, given.line2) or nil)
end, { nargs = "?", range = true, desc = "Start a subagent, with the range as its context" })

command("HermesSteer", function(given)
  require("hermes.actions").steer(given.args:match("^(%S+)%s*(.*)"))
end, { nargs = "+", complete = complete_id, desc = "Send a subagent a correction" })

command("HermesStop", function(given)
  require("hermes.actions").stop(vim.trim(given.args))
end, { nargs = 1, complete = complete_id, desc = "Stop a subagent or a session" })

command("HermesLog", function(given)
  require("hermes.transcript").open(vim.trim(given.args), given.mods)
end, { nargs = 1, complete = complete_id, desc = "Follow an agent's transcript" })

command("HermesApprove", function()
  require("hermes.approval").open()
end, { desc = "Answer the oldest request that waits for a person" })
