"""The tables of a project's database, in each format that has been released."""

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"MLBP")

NOW = "added <= ?1 AND (removed IS NULL OR removed > ?1)"
"""Selects the rows that exist at step `?1`. Undo changes none of them; it only moves `head`."""

_COMMON = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE cubes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, source TEXT NOT NULL,
    fingerprint TEXT NOT NULL, height INTEGER NOT NULL, width INTEGER NOT NULL,
    case_name TEXT, reviewed INTEGER NOT NULL DEFAULT 0, listed INTEGER NOT NULL DEFAULT 1)""",
    "CREATE TABLE head (step INTEGER NOT NULL)",
    """CREATE TABLE models (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, time TEXT NOT NULL,
    summary TEXT NOT NULL, basis TEXT NOT NULL, live INTEGER NOT NULL, lesson TEXT NOT NULL)""",
)

_LABELS_1 = (
    """CREATE TABLE steps (
    id INTEGER PRIMARY KEY, what TEXT NOT NULL, cube INTEGER, time TEXT NOT NULL)""",
    """CREATE TABLE classes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, position INTEGER NOT NULL, name TEXT NOT NULL,
    description TEXT NOT NULL, colour TEXT NOT NULL, severity INTEGER,
    added INTEGER NOT NULL, removed INTEGER)""",
    """CREATE TABLE annotations (
    id INTEGER PRIMARY KEY AUTOINCREMENT, cube INTEGER NOT NULL, position INTEGER NOT NULL,
    label TEXT NOT NULL, kind TEXT NOT NULL, model TEXT, confidence REAL,
    added INTEGER NOT NULL, removed INTEGER, geometry BLOB NOT NULL)""",
    "CREATE INDEX annotations_of_cube ON annotations (cube, position, added, removed)",
    "CREATE INDEX annotations_added ON annotations (added)",
    "CREATE INDEX annotations_removed ON annotations (removed)",
)

LABELS_2 = (
    """CREATE TABLE steps (
    id INTEGER PRIMARY KEY, what TEXT NOT NULL, cube INTEGER, time TEXT NOT NULL, reader TEXT)""",
    """CREATE TABLE classes (
    id TEXT NOT NULL, position INTEGER NOT NULL, name TEXT NOT NULL, description TEXT NOT NULL,
    colour TEXT NOT NULL, severity INTEGER, former_names TEXT NOT NULL,
    added INTEGER NOT NULL, removed INTEGER)""",
    """CREATE TABLE annotations (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, cube INTEGER NOT NULL,
    kind TEXT NOT NULL, model TEXT, confidence REAL, reader TEXT, created INTEGER NOT NULL)""",
    """CREATE TABLE revisions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, annotation INTEGER NOT NULL REFERENCES annotations,
    class TEXT NOT NULL, comment TEXT NOT NULL, added INTEGER NOT NULL, removed INTEGER,
    patch BLOB)""",
    "CREATE INDEX annotations_by_cube ON annotations (cube)",
    "CREATE INDEX annotations_created ON annotations (created)",
    "CREATE INDEX revisions_by_annotation ON revisions (annotation, added)",
    "CREATE INDEX revisions_added ON revisions (added)",
    "CREATE INDEX revisions_removed ON revisions (removed)",
)

TABLES = {1: (*_COMMON, *_LABELS_1), 2: (*_COMMON, *LABELS_2)}
"""By format: the statements that make its tables and indexes."""
