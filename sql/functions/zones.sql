-- The IANA name of a time zone, given in any letter case, or an error with the nearest name.
-- The setting looks up one name, where pg_timezone_names reads every zone's file.
CREATE FUNCTION due._zone(name text) RETURNS text
LANGUAGE plpgsql STRICT SET timezone = 'UTC' AS $$
DECLARE
    not_zones constant text := '^(posix|right/|localtime$|Factory$)';
    zone text;
BEGIN
    BEGIN
        zone := set_config('timezone', replace(btrim(name, E' \t\r\n'), ' ', '_'), true);
    EXCEPTION WHEN invalid_parameter_value THEN
        zone := NULL;
    END;
    -- The setting also takes POSIX rules, in which UTC+8 lies west of Greenwich. They all hold a digit.
    IF zone !~ not_zones AND zone ~ E'^(\\D+|(Etc/)?GMT[+-]?0|Etc/GMT[+-]\\d+|EST5EDT|CST6CDT|MST7MDT|PST8PDT)$' THEN
        -- AT TIME ZONE would read these four as abbreviations, which have no summer time.
        RETURN CASE zone WHEN 'CET' THEN 'Europe/Brussels' WHEN 'MET' THEN 'Europe/Brussels'
                         WHEN 'EET' THEN 'Europe/Athens' WHEN 'WET' THEN 'Europe/Lisbon' ELSE zone END;
    END IF;
    RAISE invalid_parameter_value USING MESSAGE = format('timezone %L is not an IANA name such as Europe/Paris or UTC%s', left(name, 100),
        CASE WHEN name !~ E'\\d' THEN due._did_you_mean(name, ARRAY(
            SELECT z.name FROM pg_timezone_names z WHERE z.name !~ not_zones)) END);
END $$;
