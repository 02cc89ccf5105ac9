package eviction

import "math"

// halfLives are counted in calls to any model, so a lull changes nothing. The short one follows bursts, and the long one
// tells apart the rarely called among hundreds. No single half-life suits both.
var halfLives = [...]float64{16, 128, 1024}

// A Demand estimates one model's share of the coming calls. The zero value has had none.
type Demand struct {
	shares [len(halfLives)]float64
	at     int64
}

// Add counts a call. now numbers the calls to all models.
func (d *Demand) Add(now int64) {
	for i, halfLife := range halfLives {
		d.shares[i] = d.decayed(i, now) + 1 - math.Exp2(-1/halfLife)
	}
	d.at = now
}

// Share is from 0 to 1.
func (d *Demand) Share(now int64) (share float64) {
	for i := range halfLives {
		share += d.decayed(i, now)
	}
	return share / float64(len(halfLives))
}

func (d *Demand) decayed(i int, now int64) float64 {
	return d.shares[i] * math.Exp2(float64(d.at-now)/halfLives[i])
}
