package eviction

import "math"

// Half-lives are counted in calls to any model, so a lull changes nothing. The short one follows bursts, and the long one
// tells apart the rarely called among hundreds. No single half-life suits both.
const short, medium, longest = 16, 128, 1024

// fractions has what is left after each number of calls within the longest half-life. Every eviction asks for the share
// of every model on the device, and math.Exp2 would be most of its cost.
var fractions = func() (table [longest]float64) {
	for calls := range table {
		table[calls] = math.Exp2(-float64(calls) / longest)
	}
	return table
}()

// left is 2 to the power of -calls/halfLife, or zero once that is negligible. halfLife divides longest.
func left(calls, halfLife uint64) float64 {
	const negligible, bias, mantissaBits = 512, 1023, 52
	halvings := calls / halfLife
	if halvings > negligible {
		return 0
	}
	return fractions[calls%halfLife*(longest/halfLife)] * math.Float64frombits((bias-halvings)<<mantissaBits)
}

// A Demand estimates one model's share of the coming calls. The zero value has had none.
type Demand struct {
	shares [3]float64
	at     int64
}

// Add counts a call. now numbers the calls to all models.
func (d *Demand) Add(now int64) {
	for i, halfLife := range [...]uint64{short, medium, longest} {
		d.shares[i] = d.shares[i]*left(uint64(now-d.at), halfLife) + 1 - left(1, halfLife)
	}
	d.at = now
}

// Share is from 0 to 1.
func (d *Demand) Share(now int64) float64 {
	age := uint64(now - d.at) // the half-lives are spelled out so that the compiler turns the divisions into shifts
	return (d.shares[0]*left(age, short) + d.shares[1]*left(age, medium) + d.shares[2]*left(age, longest)) / 3
}
