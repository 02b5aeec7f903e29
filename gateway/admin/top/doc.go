// Package top counts messages and bytes by topic and by device, for what is published and for what crosses each link. It
// promises that:
//
//   - Totals are exact, and so is every row while a flow has at most keptNames names. Beyond that a row is a lower bound
//     that says how much it may lack, and no name with over 1% of the bytes is missed (TestRowsBoundTheTruth).
//   - Memory does not grow with the number or the length of names (TestMemoryAndWritesAreBounded).
//   - Counts outlive a restart. A crash loses those since the last save, and saves keep to a wear.Budget
//     (TestCountsOutliveAStopAndACrash).
//
// Each message is added to a Counter, which costs a lock and two map look-ups. Every few seconds the Recorder moves
// those counts into buckets of five minutes, an hour and a day, and a report adds up the buckets of its window.
package top
