package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/pgdue/pgdue/internal/cron"
)

const mostTicks = 100_000

type cronCommand struct {
	Spec     string `arg:"" help:"The spec, in quotes, such as '30 2 * * *'."`
	Timezone string `default:"UTC" help:"The zone that the spec's times are in."`
	From     string `placeholder:"RFC3339" help:"Print the ticks after this time, and not after now."`
	Count    int    `default:"5" help:"How many ticks to print."`

	schedule *cron.Schedule
	from     time.Time
}

func (c *cronCommand) AfterApply() error {
	if c.Count < 1 || c.Count > mostTicks {
		return fmt.Errorf("--count is %d; give 1 to %d", c.Count, mostTicks)
	}
	zone, err := cron.Zone(c.Timezone)
	if err != nil {
		return err
	}
	c.from = time.Now()
	if c.From != "" {
		// RFC 3339 allows a space for the T, and either letter case.
		if c.from, err = time.Parse(time.RFC3339, strings.ToUpper(strings.Join(strings.Fields(c.From), "T"))); err != nil {
			return fmt.Errorf("--from is %q; give a time with its offset, such as 2027-03-14T00:00:00Z", c.From)
		}
	}
	c.schedule, err = cron.Parse(c.Spec, zone)
	return err
}

func (c *cronCommand) Run() error {
	tick := c.from
	for range c.Count {
		tick = c.schedule.Next(tick)
		line, err := tick.MarshalText()
		if err != nil {
			return fmt.Errorf("the next tick, in the year %d, has no RFC 3339 form", tick.Year())
		}
		if _, err := fmt.Printf("%s\n", line); err != nil {
			return err
		}
	}
	return nil
}
