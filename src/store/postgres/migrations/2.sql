-- Format 2. A released migration never changes; the next format is a new file.

ALTER TABLE continuum.ledger ADD COLUMN salt_check text;
COMMENT ON COLUMN continuum.ledger.salt_check IS 'A digest of the salt, which no event covers';
COMMENT ON COLUMN continuum.ledger.other_store IS 'Where the ledger moved to or from, or the damage that was found';

CREATE TABLE continuum.attachments (
    digest bytea PRIMARY KEY,
    content bytea NOT NULL
);
COMMENT ON TABLE continuum.attachments IS 'The encrypted replies of durable runs, and what people are shown of possible repeats. The log holds their digests';
