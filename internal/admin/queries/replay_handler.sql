SELECT due.replay(@handler::text)
