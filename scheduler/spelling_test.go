package scheduler_test

import (
	"encoding/hex"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/config"
	"github.com/pgdue/pgdue/internal/cron"
)

// variants returns the examples, and seeded changes to them: pieces put in, and stretches cut out or replaced.
func variants(count int, examples []string, pieces ...string) []string {
	r := rand.New(rand.NewPCG(1, 2))
	all := slices.Clone(examples)
	for len(all) < count {
		text := []rune(examples[r.IntN(len(examples))])
		for range 1 + r.IntN(3) {
			from := r.IntN(len(text) + 1)
			text = slices.Replace(text, from, min(len(text), from+r.IntN(3)/2), []rune(pieces[r.IntN(len(pieces))])...)
		}
		all = append(all, string(text))
	}
	return all
}

// tryEach runs a statement that returns text for each input, as $1, and undoes it.
// It fails the test unless both acceptances and refusals are common.
func (s *shop) tryEach(statement string, inputs []string, judge func(input, result, refusal string)) {
	s.t.Helper()
	s.Exec(`CREATE FUNCTION try(statement text, input text, OUT result text, OUT refusal text) LANGUAGE plpgsql AS $$ BEGIN
		refusal := '';
		EXECUTE statement INTO result USING input;
		RAISE SQLSTATE 'UNDO0';
	EXCEPTION WHEN SQLSTATE 'UNDO0' THEN NULL; WHEN OTHERS THEN refusal := SQLERRM; END $$`)
	rows, _ := s.Pool.Query(s.t.Context(), `SELECT input, coalesce(result, ''), refusal FROM unnest($2::text[]) AS input, try($1, input)`, statement, inputs)
	var input, result, refusal string
	accepted := 0
	if _, err := pgx.ForEachRow(rows, []any{&input, &result, &refusal}, func() error {
		if result != "" {
			accepted++
		}
		judge(input, result, refusal)
		return nil
	}); err != nil {
		s.t.Fatal(err)
	}
	if few := len(inputs) / 50; accepted < few || accepted > len(inputs)-few {
		s.t.Errorf("%d of %d inputs were accepted", accepted, len(inputs))
	}
}

func TestEveryHandlerNameCanBeListedInTheEnvironment(t *testing.T) {
	s := newShop(t)
	names := variants(300, []string{"a", "é.x", strings.Repeat("n", 127)}, "", " ", ",", "\n", "\t", "\u00a0", "\u0085", "\u2003", "\u3000", "'", "%", "$", "訂")
	s.tryEach(`INSERT INTO due.handlers (name, kind, go_func) VALUES ($1, 'run', 'f') RETURNING name`, names, func(name, stored, refusal string) {
		if refusal != "" {
			if !strings.Contains(refusal, "give a name of") {
				t.Errorf("%q: %s", name, refusal)
			}
			return
		}
		cfg, err := config.Load(t.Context(), []string{"PGDUE_HANDLERS=first," + name})
		if err != nil || stored != name || len(name) > 128 || !slices.Equal(cfg.Handlers, []string{"first", name}) {
			t.Errorf("%q was accepted (%v)", name, err)
		}
	})
}

func TestNoURLThatIsAcceptedHoldsAPassword(t *testing.T) {
	s := newShop(t)
	urls := variants(1000, []string{
		"https://shop:hunter2@host/in", "amqp://shop:hunter2@host:5672/?exchange=a", "https://shop:${KEY}@host:8443/a?b=c", "HTTP://[::1]:80/a@b",
	}, "", ":", "@", "/", "?", "#", "[", "]", "${KEY}", "$", "%40", "1", " ", "\n", "\\")
	s.tryEach(`INSERT INTO due.handlers (name, kind, url, secret) VALUES ('new', 'run', $1, 'none') RETURNING url`, urls, func(typed, stored, refusal string) {
		if strings.Contains(refusal, "hunter2") || refusal != "" && !strings.HasPrefix(refusal, `handler "new": url`) {
			t.Errorf("%q: %s", typed, refusal)
		}
		if parsed, err := url.Parse(strings.ReplaceAll(stored, "${KEY}", "~")); err == nil {
			if password, _ := parsed.User.Password(); strings.Trim(password, "~") != "" {
				t.Errorf("%q was accepted", typed)
			}
		}
	})
}

func TestACallMeansWhatPostgreSQLTakesItFor(t *testing.T) {
	s := newShop(t)
	calls := variants(400, []string{"release_stock", `public."release_stock"`, "Public.Release_Stock(bigint)", "release_stock()"},
		"", " ", "\n", `"`, ".", "(", ")", ";", ", note", "--", "'")
	s.tryEach(`INSERT INTO due.handlers (name, kind, call) VALUES ('new', 'run', $1) RETURNING _call`, calls, func(call, _, refusal string) {
		if refusal != "" {
			if !strings.HasPrefix(refusal, `handler "new": `) {
				t.Errorf("%q: %s", call, refusal)
			}
			return
		}
		name, _, _ := strings.Cut(call, "(")
		if s.Text(`SELECT to_regproc($1)`, name) != "release_stock" || strings.Contains(call, "(") != strings.HasSuffix(strings.TrimSpace(call), ")") {
			t.Errorf("%q was accepted", call)
		}
	})
}

func TestNoSpecThatTheDaemonCanReadIsRefused(t *testing.T) {
	s := newShop(t)
	specs := variants(1000, []string{"30 2 * * *", "*/5 1,2 * L jan mon-fri", "@daily", "@every 90s"}, "", " ", "\t", "\n", "\f", "\u00a0", ",", "*", "1", "@")
	s.tryEach(`INSERT INTO due.schedules (name, cron, handler) VALUES ('new', $1, 'note') RETURNING cron`, specs, func(spec, stored, refusal string) {
		typed, err := cron.Parse(spec, time.UTC)
		if err != nil {
			return
		}
		if kept, err := cron.Parse(stored, time.UTC); err != nil || *kept != *typed {
			t.Errorf("%q became %q: %s", spec, stored, refusal)
		}
	})
}

func TestATraceparentIsKeptOnlyIfItIsWellFormed(t *testing.T) {
	s := newShop(t)
	parents := variants(1500, []string{
		"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01", "0f-00000000000000000000000000000001-0000000000000001-00",
	}, "", "0", "f", "F", "g", "-", " ", "\n", "٣")
	wellFormed := func(parent string) bool {
		fields := strings.Split(parent, "-")
		return slices.EqualFunc(fields, []int{1, 16, 8, 1}, func(field string, size int) bool {
			bytes, err := hex.DecodeString(field)
			return err == nil && len(bytes) == size && (size == 1 || strings.Trim(field, "0") != "")
		}) && fields[0] != "ff"
	}
	s.tryEach(`INSERT INTO due.tasks (handler, traceparent) VALUES ('note', $1) RETURNING traceparent`, parents, func(typed, stored, refusal string) {
		want := strings.ToLower(strings.Trim(typed, " "))
		if !wellFormed(want) {
			want = ""
		}
		if stored != want || refusal != "" {
			t.Errorf("%q became %q: %s", typed, stored, refusal)
		}
	})
}
