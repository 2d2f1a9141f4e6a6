-- Showing a command or a question that waits for a person, and sending the answer.

local buffers = require("hermes.buffer")
local daemon = require("hermes.daemon")
local text = require("hermes.text")

local M = {}

--- The bar keeps any line of a command from passing for ours.
---@param body string
---@param width integer
---@return string[]
local function behind_bar(body, width)
  local lines = {}
  for line in vim.gsplit(body, "\n", { plain = true }) do
    local row, used = { "│ " }, 2
    for character in line:gmatch("[^\128-\191][\128-\191]*") do
      local cells = #character == 1 and 1 or vim.api.nvim_strwidth(character)
      if used + cells > width then
        table.insert(lines, table.concat(row))
        row, used = { "↪ " }, 2
      end
      table.insert(row, character)
      used = used + cells
    end
    table.insert(lines, table.concat(row))
  end
  return lines
end

---@param approval hermes.Approval
local function show(approval)
  local name = "approval/" .. approval.approval_id
  pcall(vim.api.nvim_buf_delete, vim.fn.bufadd("hermes://" .. name), { force = true })
  ---@type integer
  local buffer
  local function respond(decision, words)
    pcall(vim.api.nvim_buf_delete, buffer, { force = true })
    local id = approval.approval_id
    local params = { approval_id = id, decision = decision, text = words, request_id = daemon.request_id() }
    daemon.call("approval.respond", params, function()
      text.notify((decision == "deny" and "denied " or "answered ") .. id)
    end)
  end
  local function allow(decision)
    return function()
      if vim.fn.line("w$") < vim.fn.line("$") then
        return text.notify("scroll to the end of the command first", vim.log.levels.WARN)
      end
      respond(decision)
    end
  end
  local function ask(decision, prompt)
    return function()
      vim.ui.input({ prompt = prompt }, function(typed)
        if typed and (decision == "deny" or typed:match("%S")) then
          respond(decision, text.utf8(typed))
        end
      end)
    end
  end

  local options, keys = {}, {}
  local function offer(key, meaning, action)
    keys[key] = { meaning, action }
    table.insert(options, ("%s  %s"):format(key, meaning))
  end
  local heading, body = approval.agent_id .. " asks", text.inert(approval.command)
  if approval.kind == "question" then
    for at, choice in ipairs(approval.choices) do
      offer(tostring(at), text.line(choice, 200), function() respond("once", choice) end)
    end
    offer("i", "type an answer", ask("once", "Answer: "))
    offer("n", "let it decide", function() respond("deny") end)
  else
    heading = ("%s needs approval: %s"):format(approval.agent_id, text.line(approval.reason, 300))
    body = text.exact(approval.command)
    local rules = text.line(table.concat(approval.rules, ", "), 200)
    offer("y", "yes, once", allow("once"))
    if rules ~= "" then
      -- Capitals, since `a` and `s` are keys of the tree and may be pressed twice.
      offer("S", "for this session, allow " .. rules, allow("session"))
      offer("A", "always allow " .. rules, allow("always"))
    end
    offer("n", "no (a reason may follow)", ask("deny", "Reason, if any: "))
  end

  local width = math.max(math.min(vim.o.columns - 4, 100), 10)
  local lines = vim.list_extend({ heading }, behind_bar(body, width))
  vim.list_extend(vim.list_extend(lines, { "" }), options)
  table.insert(lines, "q  not now")
  buffer = buffers.create(name, "hermes-approval", keys)
  buffers.write(buffer, 0, lines)
  local height = math.max(math.min(#lines + 2, vim.o.lines - 6), 1)
  local window = vim.api.nvim_open_win(buffer, true, {
    relative = "editor",
    style = "minimal",
    border = "rounded",
    width = width,
    height = height,
    row = math.floor((vim.o.lines - height) / 2) - 1,
    col = math.floor((vim.o.columns - width) / 2) - 1,
  })
  vim.wo[window].wrap, vim.wo[window].foldenable = true, false
end

--- The request of this agent, or else the oldest.
---@param agent_id string?
function M.open(agent_id)
  daemon.call("approval.list", {}, function(result)
    local own = vim.iter(result.approvals):find(function(approval)
      return approval.agent_id == agent_id
    end)
    if own or result.approvals[1] then
      show(own or result.approvals[1])
    else
      text.notify("nothing waits for you")
    end
  end)
end

return M
