-- One connection to the socket: JSON-RPC, a message a line. Callbacks run on the main loop, in order.

local LARGEST_MESSAGE = 16 * 1024 * 1024

---@class hermes.Error
---@field kind string The daemon's `data.kind`, or `lost` or `unreachable`.
---@field message string

---@alias hermes.Callback fun(error: hermes.Error?, result: any)

---@class hermes.Connection
---@field private pipe uv.uv_pipe_t
---@field private last_id integer
---@field private calls table<integer, hermes.Callback>
---@field private feeds table<string|integer, fun(event: table)>
---@field private partial string[]
---@field private on_close fun()
local Connection = {}
Connection.__index = Connection

---@param path string
---@param done fun(connection: hermes.Connection?, problem: string?)
---@param on_close fun()
function Connection.open(path, done, on_close)
  local pipe = assert(vim.uv.new_pipe())
  local connected = function(problem)
    if problem then
      pipe:close()
      return done(nil, problem)
    end
    local fields = { pipe = pipe, last_id = 0, calls = {}, feeds = {}, partial = {}, on_close = on_close }
    local self = setmetatable(fields, Connection)
    pipe:read_start(vim.schedule_wrap(function(_, chunk)
      self:receive(chunk)
    end))
    done(self)
  end
  pipe:connect(path, vim.schedule_wrap(connected))
end

---@param method string
---@param params table
---@param done hermes.Callback
function Connection:call(method, params, done)
  if self.pipe:is_closing() then
    return done({ kind = "lost", message = "lost the connection to the daemon" })
  end
  self.last_id = self.last_id + 1
  local line = vim.json.encode({ jsonrpc = "2.0", id = self.last_id, method = method, params = params })
  -- The daemon's refusal of such a line could name no id.
  if #line > LARGEST_MESSAGE then
    return done({ kind = "too_large", message = "that is over the limit of 16 MiB; select less" })
  end
  self.calls[self.last_id] = done
  self.pipe:write(line .. "\n")
end

--- `done` is given the function that ends the subscription.
---@param scope "session"|"daemon"
---@param params table
---@param on_event fun(event: table)
---@param done hermes.Callback
function Connection:subscribe(scope, params, on_event, done)
  self:call(scope .. ".subscribe", params, function(error, id)
    if error then
      return done(error)
    end
    self.feeds[id] = on_event
    done(nil, function()
      self.feeds[id] = nil
      self:call(scope .. ".unsubscribe", { id }, function() end)
    end)
  end)
end

function Connection:close()
  if self.pipe:is_closing() then
    return
  end
  self.pipe:close()
  self.on_close()
  for id, done in vim.spairs(self.calls) do
    self.calls[id] = nil
    done({ kind = "lost", message = "lost the connection to the daemon" })
  end
end

---@package
---@param chunk string? Nil at the end of the stream.
function Connection:receive(chunk)
  if not chunk then
    return self:close()
  end
  local pieces = vim.split(chunk, "\n", { plain = true })
  for at, piece in ipairs(pieces) do
    table.insert(self.partial, piece)
    if at < #pieces then
      local line = table.concat(self.partial)
      self.partial = {}
      -- One failing handler must not cost the lines behind it.
      local handled, problem = pcall(self.dispatch, self, line)
      if not handled then
        vim.notify_once("hermes: " .. tostring(problem), vim.log.levels.ERROR)
      end
    end
  end
end

---@private
---@param line string
function Connection:dispatch(line)
  local message = vim.json.decode(line, { luanil = { object = true } })
  local done, params = self.calls[message.id], message.params or {}
  if done then
    self.calls[message.id] = nil
    local error = message.error
    done(error and { kind = (error.data or {}).kind, message = error.message }, message.result)
  elseif params.result and self.feeds[params.subscription] then
    self.feeds[params.subscription](params.result)
  end
end

return Connection
