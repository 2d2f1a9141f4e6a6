-- A buffer that follows what one agent is told, says and runs.

local actions = require("hermes.actions")
local buffers = require("hermes.buffer")
local daemon = require("hermes.daemon")
local text = require("hermes.text")

local M = {}

local RECENT_EVENTS = 1000
local RESULT_LINES = 20

--- By agent.
---@type table<string, integer>
local open = {}

---@param event table
---@return string
local function result_of(event)
  local is_json, fields = pcall(vim.json.decode, event.result)
  local function field(name)
    local value = is_json and type(fields) == "table" and fields[name]
    return type(value) == "string" and value or nil
  end
  local problem = field("error")
  local output = field("diff") or field("output") or field("content")
  local lines = text.lines(output or (problem and "" or event.result))
  local shown = vim.list_slice(lines, 1, RESULT_LINES)
  if #lines > RESULT_LINES then
    table.insert(shown, ("… %d more lines"):format(#lines - RESULT_LINES))
  end
  local code = is_json and type(fields) == "table" and fields.exit_code
  problem = problem or (type(code) == "number" and code ~= 0 and "exit " .. code) or nil
  table.insert(shown, 1, event.tool .. (problem and " failed: " .. problem or " done"))
  return table.concat(shown, "\n")
end

---@param ending { status: string, error: string? }
---@return string
local function ending_of(ending)
  return ending.status .. (ending.error and ": " .. ending.error or "")
end

--- By the type of event. The others only repeat what these say.
---@type table<string, fun(event: table): string?>
local DESCRIBE = {
  subagent_spawned = function(event) return "goal: " .. event.subagent.goal end,
  subagent_resumed = function() return "resumed" end,
  subagent_ended = function(event)
    local missed = event.entry.missed_steer
    return ending_of(event.entry) .. (missed and "\nnever read the steer: " .. missed or "")
  end,
  message_queued = function(event) return event.kind .. ": " .. event.text end,
  message_delivered = function(event) return event.kind == "notice" and "notice: " .. event.text or nil end,
  assistant_message = function(event) return event.text:match("%S") and "says: " .. event.text end,
  tool_started = function(event) return event.tool .. ": " .. event.preview end,
  tool_finished = result_of,
  model_retry = function(event) return "retrying: " .. event.error end,
  status_changed = function(event) return event.pause and "paused: " .. event.pause.reason end,
  approval_requested = function(event) return "needs you: " .. text.exact(event.approval.command) end,
  approval_resolved = function(event) return "answered: " .. (event.decision or "withdrawn") end,
  turn_ended = function(event) return event.status ~= "completed" and "turn " .. ending_of(event) or nil end,
}

--- A window whose cursor is on the last line keeps to it.
---@param buffer integer
---@param events table[]
local function append(buffer, events)
  local lines = {}
  for _, event in ipairs(events) do
    local describe = DESCRIBE[event.type]
    for at, line in ipairs(text.lines(describe and describe(event) or "")) do
      local margin = at == 1 and os.date("%H:%M:%S ", math.floor(event.at)) or (" "):rep(9)
      table.insert(lines, margin .. line)
    end
  end
  local count = vim.api.nvim_buf_line_count(buffer)
  buffers.write(buffer, count, lines)
  for _, window in ipairs(vim.fn.win_findbuf(buffer)) do
    if vim.api.nvim_win_get_cursor(window)[1] == count then
      vim.api.nvim_win_set_cursor(window, { count + #lines, 0 })
    end
  end
end

---@param buffer integer
---@param query { session_id: string, agent_id: string, after_seq: integer, deltas: boolean }
local function follow(buffer, query)
  local unsubscribe = function() end
  local function on_event(event)
    query.after_seq = event.seq or query.after_seq
    append(buffer, { event })
  end
  local stop_listening = daemon.listen({
    up = function(connection)
      connection:subscribe("session", query, on_event, function(_, finish)
        unsubscribe = finish or unsubscribe
        if not vim.api.nvim_buf_is_loaded(buffer) then
          unsubscribe()
        end
      end)
    end,
  })
  vim.api.nvim_create_autocmd("BufUnload", {
    buffer = buffer,
    once = true,
    callback = function()
      open[query.agent_id] = nil
      stop_listening()
      unsubscribe()
    end,
  })
end

---@param id string A subagent or a session.
---@param modifiers string? Such as `vertical`.
function M.open(id, modifiers)
  actions.resolve(id, function(agent_id, session_id)
    local recent = { session_id = session_id, agent_id = agent_id, tail = true, limit = RECENT_EVENTS }
    daemon.call("session.events", recent, function(page)
      if open[agent_id] then
        return buffers.show(open[agent_id], modifiers or "")
      end
      local buffer = buffers.create(agent_id, "hermes-transcript", {
        s = { "steer", function() actions.steer(agent_id) end },
        a = { "approve", function() require("hermes.approval").open(agent_id) end },
      })
      open[agent_id] = buffer
      local cut = #page.events >= RECENT_EVENTS and ("; `hermes logs %s` has the start"):format(agent_id)
      buffers.write(buffer, 0, { "Transcript of " .. agent_id .. (cut or "") })
      buffers.show(buffer, modifiers or "")
      append(buffer, page.events)
      follow(buffer, { session_id = session_id, agent_id = agent_id, after_seq = page.last_seq, deltas = false })
    end)
  end)
end

return M
