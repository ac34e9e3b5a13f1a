-- +goose Up
CREATE TABLE due.subscriptions (
    topic   text COLLATE "C" NOT NULL,
    handler text COLLATE "C" NOT NULL
        CONSTRAINT subscriber_is_a_handler REFERENCES due.handlers ON UPDATE CASCADE,
    delay   interval         NOT NULL DEFAULT '0',
    CONSTRAINT subscriptions_pkey PRIMARY KEY (topic, handler)
);

COMMENT ON TABLE due.subscriptions IS 'Each message on a topic makes one task for each subscribed handler.';
COMMENT ON COLUMN due.subscriptions.topic IS 'A name given to due.publish, or due.<handler>.<outcome>, or due.dead.';

-- +goose Down
DROP TABLE due.subscriptions;
