"""The same work on Roundsman, DBOS and LangGraph, in one run."""
