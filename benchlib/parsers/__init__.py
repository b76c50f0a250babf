"""Pure readers of transcripts, responses, scorecards, panes and tables."""
