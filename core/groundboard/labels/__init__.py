"""Labels: triage, the blind audit, adjudication, spreadsheets, and the judge's agreement with people."""
