-- A stored format. A change to it needs a migration and the next `user_version`.

-- Contents by their hash. Those without `data` are files in `blobs/`.
CREATE TABLE blobs (id TEXT PRIMARY KEY, size INTEGER NOT NULL, data BLOB);
CREATE INDEX large_blobs ON blobs (size) WHERE data IS NULL;

-- The folders that have a snapshot. The one that was used last has the highest `used`.
CREATE TABLE folders (id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB NOT NULL UNIQUE, used INTEGER NOT NULL);
CREATE TABLE folder_sessions (
    folder INTEGER NOT NULL REFERENCES folders ON DELETE CASCADE,
    session TEXT NOT NULL,
    PRIMARY KEY (folder, session)
) WITHOUT ROWID;

-- Each file as it was last seen. With `in_git`, `blob` names an object of the repository.
CREATE TABLE files (
    folder INTEGER NOT NULL REFERENCES folders ON DELETE CASCADE,
    directory BLOB NOT NULL,
    name BLOB NOT NULL,
    size INTEGER NOT NULL,
    modified INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    inode INTEGER NOT NULL,
    mode INTEGER NOT NULL,
    ignored INTEGER NOT NULL,
    in_git INTEGER NOT NULL,
    blob TEXT,
    PRIMARY KEY (folder, directory, name)
) WITHOUT ROWID;

-- The commands that run now. A start finds those that a crash cut off.
CREATE TABLE commands (id INTEGER PRIMARY KEY AUTOINCREMENT, command TEXT NOT NULL);

-- The log of edits, in their order. Without a blob, a mode of 0 is no file and -1 is unknown.
CREATE TABLE edits (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    path BLOB NOT NULL,
    old_mode INTEGER NOT NULL,
    old_blob TEXT,
    new_mode INTEGER NOT NULL,
    new_blob TEXT,
    incidental INTEGER NOT NULL,
    undone INTEGER NOT NULL DEFAULT 0
);

-- What `undo` takes. `stage` is `planned` or `written` while a merge or an undo is carried out.
CREATE TABLE changes (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    session TEXT NOT NULL,
    subject TEXT NOT NULL,
    run INTEGER NOT NULL,
    stage TEXT NOT NULL,
    details TEXT NOT NULL
);
CREATE INDEX changes_by_session ON changes (session, subject, run);

-- The edits of each change. One that is not `certain` may be somebody else's.
CREATE TABLE members (
    change INTEGER NOT NULL REFERENCES changes ON DELETE CASCADE,
    edit INTEGER NOT NULL REFERENCES edits ON DELETE CASCADE,
    certain INTEGER NOT NULL,
    PRIMARY KEY (change, edit)
) WITHOUT ROWID;
CREATE INDEX members_by_edit ON members (edit);
