"""The journal's tables, in SQL that SQLite and PostgreSQL share. A change is a new migration, never an edit."""

MIGRATIONS = (
    (
        # Messages, prompts, tool lists and questions, each stored once however often it is sent.
        "CREATE TABLE texts (digest TEXT PRIMARY KEY, body TEXT NOT NULL)",
        # A history is its last message and the history before that.
        "CREATE TABLE histories (digest TEXT PRIMARY KEY, parent TEXT NOT NULL, message TEXT NOT NULL)",
        "CREATE INDEX histories_by_parent ON histories (parent)",
        "CREATE INDEX histories_by_message ON histories (message)",
        """CREATE TABLE episodes (
            id TEXT PRIMARY KEY, name TEXT, started DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
            head TEXT NOT NULL, start INTEGER NOT NULL,
            llm TEXT NOT NULL, prompt TEXT NOT NULL, tools TEXT NOT NULL, toolset TEXT NOT NULL, output TEXT NOT NULL,
            control INTEGER NOT NULL DEFAULT 0, live INTEGER NOT NULL DEFAULT 0, unproven INTEGER NOT NULL DEFAULT 0,
            assisted INTEGER NOT NULL DEFAULT 0, watched INTEGER NOT NULL DEFAULT 0)""",
        "CREATE INDEX episodes_by_head ON episodes (head)",
        "CREATE INDEX episodes_by_start ON episodes (started)",
        "CREATE INDEX episodes_by_name ON episodes (name)",
        "CREATE INDEX episodes_by_prompt ON episodes (prompt)",
        "CREATE INDEX episodes_by_tools ON episodes (tools)",
        "CREATE INDEX episodes_to_watch ON episodes (updated) WHERE live = 1 AND watched = 0",
        """CREATE TABLE steps (
            id TEXT PRIMARY KEY, episode TEXT, at DOUBLE PRECISION NOT NULL,
            follows TEXT, request TEXT, reply TEXT, llm TEXT, config TEXT NOT NULL, model INTEGER,
            local INTEGER NOT NULL, control INTEGER NOT NULL, reason TEXT NOT NULL, answer TEXT, error TEXT,
            changed TEXT, facts TEXT, tools_listed INTEGER, missed TEXT, hidden_calls INTEGER NOT NULL,
            prompt_tokens BIGINT NOT NULL, cached_tokens BIGINT NOT NULL, completion_tokens BIGINT NOT NULL,
            calls INTEGER NOT NULL, local_ids TEXT,
            decide_ms DOUBLE PRECISION NOT NULL, llm_ms DOUBLE PRECISION)""",
        "CREATE INDEX steps_by_episode ON steps (episode, at)",
        "CREATE INDEX steps_by_follows ON steps (follows)",
        "CREATE INDEX steps_by_request ON steps (request)",
        "CREATE INDEX steps_by_reply ON steps (reply)",
        """CREATE TABLE links (
            response TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL,
            history TEXT NOT NULL, prompt TEXT NOT NULL, known TEXT NOT NULL, pending TEXT NOT NULL)""",
        "CREATE INDEX links_by_history ON links (history)",
        "CREATE INDEX links_by_pending ON links (pending)",
        "CREATE INDEX links_by_prompt ON links (prompt)",
        """CREATE TABLE turns (
            digest TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL, history TEXT NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX turns_by_history ON turns (history)",
        """CREATE TABLE decisions (
            id TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL, name TEXT, history TEXT, point TEXT NOT NULL,
            mode TEXT NOT NULL, decider TEXT NOT NULL, model TEXT, question TEXT NOT NULL, probabilities TEXT NOT NULL,
            reason TEXT NOT NULL, config TEXT NOT NULL, ms DOUBLE PRECISION NOT NULL)""",
        "CREATE INDEX decisions_by_point ON decisions (point, at)",
        "CREATE INDEX decisions_by_name ON decisions (name)",
        "CREATE INDEX decisions_by_history ON decisions (history)",
        "CREATE INDEX decisions_by_question ON decisions (question)",
        """CREATE TABLE labels (
            decision TEXT NOT NULL, kind TEXT NOT NULL, option TEXT NOT NULL, at DOUBLE PRECISION NOT NULL,
            watched INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (decision, kind))""",
        "CREATE INDEX labels_to_watch ON labels (at) WHERE watched = 0 AND kind = 'right'",
        "CREATE TABLE outcomes (name TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL, success INTEGER NOT NULL)",
        # One row for each thing that is watched for drift. `scope` is a profile's or a point's model.
        """CREATE TABLE watches (
            scope TEXT NOT NULL, subject TEXT NOT NULL, signal TEXT NOT NULL, wealth DOUBLE PRECISION NOT NULL,
            since DOUBLE PRECISION NOT NULL, seen INTEGER NOT NULL, total DOUBLE PRECISION NOT NULL,
            expected DOUBLE PRECISION NOT NULL, alarm DOUBLE PRECISION, PRIMARY KEY (scope, subject, signal))""",
        "CREATE TABLE refusals (llm TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL)",
        "CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    ),
    (
        "ALTER TABLE episodes ADD COLUMN caveats TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE steps ADD COLUMN blocked_by TEXT",
        # `dialogue` is the digest of `head` or `reply` without the notes, where there are any.
        "ALTER TABLE episodes ADD COLUMN dialogue TEXT",
        "ALTER TABLE steps ADD COLUMN dialogue TEXT",
        "CREATE INDEX episodes_by_dialogue ON episodes (dialogue) WHERE dialogue IS NOT NULL",
        "CREATE INDEX steps_by_dialogue ON steps (dialogue) WHERE dialogue IS NOT NULL",
    ),
    (
        # `base` is the fingerprint of the model in a home's `models/` that these succeed.
        """CREATE TABLE models (
            base TEXT NOT NULL, version INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (base, version))""",
        "CREATE TABLE chosen_models (base TEXT PRIMARY KEY, version INTEGER NOT NULL, sealing_key TEXT NOT NULL)",
        "CREATE TABLE leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL)",
    ),
    ("ALTER TABLE episodes ADD COLUMN agent TEXT NOT NULL DEFAULT ''",),
    (
        # `head`, `request` and `reply` are of the whole conversation. `dialogue` is of the history as it was sent.
        "UPDATE episodes SET dialogue = head WHERE dialogue IS NULL",
        "DROP INDEX episodes_by_head",
        "DROP INDEX steps_by_dialogue",
        # `mark` and `said` are the parts of the trail by which it is looked up.
        "ALTER TABLE episodes ADD COLUMN trail TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE episodes ADD COLUMN mark TEXT",
        "ALTER TABLE episodes ADD COLUMN said TEXT",
        "CREATE INDEX episodes_by_mark ON episodes (mark)",
        "CREATE INDEX episodes_by_said ON episodes (said)",
        # The digest of the last request's prompt. `toolset` is that request's too.
        "ALTER TABLE episodes ADD COLUMN instructions TEXT",
        "ALTER TABLE episodes ADD COLUMN trimmed INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE episodes ADD COLUMN untraced INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE steps ADD COLUMN mark TEXT",
        "CREATE INDEX steps_by_mark ON steps (mark)",
        # For a trimmed history: what it kept, and the digests by which links, turns and decisions know it.
        "ALTER TABLE steps ADD COLUMN view TEXT",
        "ALTER TABLE steps ADD COLUMN sent_request TEXT",
        "ALTER TABLE steps ADD COLUMN sent_reply TEXT",
    ),
)
