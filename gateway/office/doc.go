// Package office is the receiving end of the link between layovers. The broker logs a site in and hands its connection
// over. The office stores the site's messages through the broker, and sends it the commands that wait in its session.
//
// Its promises:
//
//   - A message is stored exactly once and in its lane's order, and so is a command, across cuts, kills and power cuts at
//     either end (TestExactlyOnce).
//   - What has no room, or nothing to receive it, stays at the site, and no session is trimmed for it
//     (TestAFullOfficeMakesItsSitesWait, TestWhatNobodyTakesWaitsAtTheSite).
//   - One site cannot take the last of the room from the others (TestOneSiteCannotStarveTheOthers).
//   - Bytes that break the protocol end their own connection, with the reason, and lose nothing (TestBadBytesAreRefused).
//   - What a site can make it keep, in memory or on disk, is bounded (TestASiteCannotGrowItsRecords).
//   - A site's last report and its history of contact survive a restart, and cost the disk little
//     (TestAReportSurvivesACrash, TestReportsSpareTheDisk).
//
// The caller closes the broker, calls Save, and then closes the queue, and lets nothing else use the records whose keys start with "g/office/".
package office
