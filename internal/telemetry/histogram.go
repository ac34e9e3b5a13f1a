package telemetry

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// histogram takes a sample that stands for a whole batch in one step, which the library's cannot.
type histogram struct {
	bounds []float64
	// counts has one more entry than bounds, for all that lies beyond.
	counts []uint64
	sum    float64
}

func newHistogram(bounds []float64) histogram {
	return histogram{bounds: bounds, counts: make([]uint64, len(bounds)+1)}
}

func (h *histogram) add(sample time.Duration, weight int) {
	seconds := max(0, sample.Seconds())
	bucket, _ := slices.BinarySearch(h.bounds, seconds)
	h.counts[bucket] += uint64(weight)
	h.sum += seconds * float64(weight)
}

func (h *histogram) metric(desc *prometheus.Desc, handler string) prometheus.Metric {
	var total uint64
	buckets := make(map[float64]uint64, len(h.bounds))
	for i, bound := range h.bounds {
		total += h.counts[i]
		buckets[bound] = total
	}
	return prometheus.MustNewConstHistogram(desc, total+h.counts[len(h.bounds)], h.sum, buckets, handler)
}
