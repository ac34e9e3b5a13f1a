package dburl_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/dburl"
)

const secret = "hunter2"

func TestAnAddressOfAnotherKindIsRefusedWithoutItsPassword(t *testing.T) {
	for _, address := range []string{
		"postgresql+psycopg://shop:hunter2@db/shop?sslmode=require",
		`"postgres://shop:hunter2@db/shop?sslmode=require"`,
		"jdbc:postgresql://db/shop?user=shop&password=hunter2",
	} {
		if _, err := dburl.Parse(address); err == nil || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestAnApplicationsAddressServesTheDaemonToo(t *testing.T) {
	pool, err := dburl.Parse("PostgreSQL://shop:hunter2@db/shop?description_cache_capacity=0")
	if err != nil || pool.ConnConfig.Host != "db" || pool.ConnConfig.DescriptionCacheCapacity == 0 {
		t.Fatal(pool, err)
	}
}

// A password that is escaped arrives as it is. One that is not must stay out of the error, and out of
// all that a failure to connect would show.
func FuzzPassword(f *testing.F) {
	for _, special := range []string{"", "@", "/", ":", "#", "?", "%", "%zz", " ", "'", `\`, "[", ",", "\x00", "é"} {
		f.Add("1"+special, special)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		password := before + secret + after
		if !strings.Contains(password, "\x00") {
			pool, err := dburl.Parse("postgres://" + url.UserPassword("shop", password).String() + "@db/shop")
			if err != nil || pool.ConnConfig.Password != password || pool.ConnConfig.Host != "db" {
				t.Fatalf("the escaped password %q did not arrive: %v", password, err)
			}
		}

		// With these the password can spell a setting of its own, which nothing tells from an intended one.
		if strings.Contains(password, "=") {
			return
		}
		for _, form := range []string{"postgres://shop:%s@db/shop", "postgres://shop:%s@db/shop?sslmode=disable", "pg://shop:%s@db?a=b"} {
			address := fmt.Sprintf(form, password)
			pool, shown := dburl.Parse(address)
			if shown == nil {
				c := pool.ConnConfig
				shown = fmt.Errorf("%s %s %s %v", c.Host, c.User, c.Database, c.RuntimeParams)
				for _, other := range c.Fallbacks {
					shown = fmt.Errorf("%w %s", shown, other.Host)
				}
			}
			if strings.Contains(shown.Error(), secret) {
				t.Fatalf("%q shows %q", address, shown)
			}
		}
	})
}
