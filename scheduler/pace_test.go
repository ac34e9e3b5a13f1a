package scheduler

import (
	"testing"
	"time"
)

func TestASlowTaskIsSingledOutAfterAFewStalls(t *testing.T) {
	def := &definition{Timeout: time.Minute}
	for slow := range 2000 {
		p, next, stalls := pace{largest: maxSize}, 0, 0
		for ran := p.plan(def); !ran.alone; ran = p.plan(def) {
			if slow < next+ran.size {
				p.failed(ran, stateTimeout)
				stalls++
			} else {
				p.succeeded(ran, &progress{Picked: ran.size, Took: time.Duration(ran.size) * 10 * time.Microsecond})
				next += ran.size
			}
		}
		if next != slow || stalls > 5 {
			t.Fatalf("task %d is slow; task %d ran alone, after %d stalls", slow, next, stalls)
		}
	}
}
