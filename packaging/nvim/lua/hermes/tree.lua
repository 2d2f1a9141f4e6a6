-- The buffer that shows each session with its subagents, and its keys.

local actions = require("hermes.actions")
local buffers = require("hermes.buffer")
local daemon = require("hermes.daemon")
local state = require("hermes.state")
local text = require("hermes.text")

local M = {}

local KEYS = "<CR> transcript  s steer  x stop  a approve  c clear ended  q close"
local NAMESPACE = vim.api.nvim_create_namespace("hermes")
local MARKS = {
  running = { "●", "DiagnosticInfo" },
  queued = { "○", "Comment" },
  skipped = { "○", "Comment" },
  waiting = { "◐", "DiagnosticWarn" },
  paused = { "‖", "DiagnosticWarn" },
  completed = { "✓", "DiagnosticOk" },
  interrupted = { "■", "DiagnosticWarn" },
}

---@class hermes.Row
---@field id? string The agent that it shows.
---@field parts { [1]: string, [2]: string? }[] Texts, each with its highlight.

---@type integer?
local buffer
---@type hermes.Row[]
local rows = {}

---@param subagent hermes.Subagent
---@return string
local function doing(subagent)
  local result = subagent.result
  local detail = subagent.pause and subagent.pause.reason or subagent.activity
  detail = result and (result.error or result.summary) or detail
  return subagent.status .. (detail and detail ~= "" and ": " .. text.line(detail, 120) or "")
end

---@return hermes.Row[]
local function layout()
  local sessions, children, shown, asks = {}, {}, {}, {}
  local function add_session(id)
    if not children[id] then
      children[id] = {}
      table.insert(sessions, id)
    end
  end
  for _, subagent in ipairs(state.subagents) do
    add_session(subagent.session_id)
    local parent = shown[subagent.parent_id] and subagent.parent_id or subagent.session_id
    table.insert(children[parent], subagent)
    shown[subagent.subagent_id], children[subagent.subagent_id] = true, {}
  end
  for _, approval in ipairs(state.approvals) do
    add_session(approval.session_id)
    asks[approval.agent_id] = { "  needs you: " .. text.line(approval.command, 120), "DiagnosticWarn" }
  end

  local laid = { { parts = { { KEYS, "Comment" } } } }
  if not state.current then
    local why = text.line(daemon.problem or "connecting", 300)
    table.insert(laid, { parts = { { "Not connected: " .. why, "DiagnosticError" } } })
  elseif #sessions == 0 then
    table.insert(laid, { parts = { { "No subagent is running. :HermesSpawn GOAL starts one." } } })
  end
  local function add_below(parent, stem)
    for at, subagent in ipairs(children[parent]) do
      local id, last = subagent.subagent_id, at == #children[parent]
      local parts = {
        { stem .. (last and "└─ " or "├─ "), "Comment" },
        MARKS[subagent.status] or { "✗", "DiagnosticError" },
        { " " .. id .. " ", "Identifier" },
        { text.line(subagent.goal, 50) },
        asks[id] or { "  " .. doing(subagent), "Comment" },
      }
      table.insert(laid, { id = id, parts = parts })
      add_below(id, stem .. (last and "   " or "│  "))
    end
  end
  for _, id in ipairs(sessions) do
    local title = { text.line(state.titles[id] or "", 60), "Title" }
    table.insert(laid, { id = id, parts = { { "◆ " .. id .. " ", "Identifier" }, title, asks[id] } })
    add_below(id, "")
  end
  return laid
end

---@param window integer
---@return string?
local function selected(window)
  return (rows[vim.api.nvim_win_get_cursor(window)[1]] or {}).id
end

local function draw()
  if not (buffer and vim.api.nvim_buf_is_loaded(buffer)) then
    return
  end
  -- A cursor stays on its agent while rows come and go, or a key would hit another.
  local chosen = {}
  for _, window in ipairs(vim.fn.win_findbuf(buffer)) do
    chosen[window] = selected(window)
  end
  rows = layout()
  local lines, line_of = {}, {}
  for at, row in ipairs(rows) do
    lines[at] = table.concat(vim.tbl_map(function(part) return part[1] end, row.parts))
    line_of[row.id or ""] = at
  end
  vim.api.nvim_buf_clear_namespace(buffer, NAMESPACE, 0, -1)
  buffers.write(buffer, 0, lines)
  for at, row in ipairs(rows) do
    local column = 0
    for _, part in ipairs(row.parts) do
      local mark = { end_col = column + #part[1], hl_group = part[2] }
      vim.api.nvim_buf_set_extmark(buffer, NAMESPACE, at - 1, column, mark)
      column = mark.end_col
    end
  end
  for window, id in pairs(chosen) do
    vim.api.nvim_win_set_cursor(window, { line_of[id] or 1, vim.api.nvim_win_get_cursor(window)[2] })
  end
end

---@param action fun(id: string)
---@return fun()
local function on_agent(action)
  return function()
    local id = selected(0)
    if id then
      action(id)
    else
      text.notify("move the cursor to an agent first")
    end
  end
end

---@param id string
local function confirm_stop(id)
  vim.ui.input({ prompt = ("Stop %s and all below it? [y/N] "):format(id) }, function(answer)
    if answer and vim.list_contains({ "y", "yes" }, vim.trim(answer):lower()) then
      actions.stop(id)
    end
  end)
end

---@param modifiers string Such as `vertical`.
function M.open(modifiers)
  if not (buffer and vim.api.nvim_buf_is_loaded(buffer)) then
    buffer = buffers.create("tree", "hermes", {
      ["<CR>"] = { "open the transcript", on_agent(require("hermes.transcript").open) },
      s = { "steer", on_agent(actions.steer) },
      x = { "stop", on_agent(confirm_stop) },
      a = { "approve", function() require("hermes.approval").open(selected(0)) end },
      c = { "clear the ended ones", state.forget_ended },
    })
    local group = vim.api.nvim_create_augroup("hermes.tree", {})
    vim.api.nvim_create_autocmd("User", { group = group, pattern = "HermesUpdate", callback = draw })
  end
  buffers.show(buffer, modifiers ~= "" and modifiers or "botright")
  vim.wo[0][0].wrap, vim.wo[0][0].cursorline, vim.wo[0][0].spell = false, true, false
  state.watch()
  draw()
  -- As `hermes top` does, this starts a daemon.
  daemon.try("daemon.hello", { protocol = daemon.PROTOCOL }, state.changed)
end

return M
