"""What the reports show: a module works out each part, and a template beside it lays that out."""
