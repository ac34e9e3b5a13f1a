UPDATE due.handlers SET paused = @paused WHERE name = @name RETURNING name
