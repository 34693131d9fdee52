"""A fake `gh` program. It stores one pull request's comments in the file that GH_STATE names."""

import json
import os
import re
import sys
from pathlib import Path

state_path = Path(os.environ["GH_STATE"])
state = json.loads(state_path.read_text())
comments, viewer = state["comments"], os.environ["GH_TOKEN"]

match sys.argv[1:]:
    case ["pr", "view", "--repo=team/assistant", "--json=comments", "--", "7"]:
        comment_records = [
            {
                "body": comment["body"],
                "url": f"https://github.example/team/assistant/pull/7#issuecomment-{index}",
                "viewerDidAuthor": comment["author"] == viewer,
            }
            for index, comment in enumerate(comments)
        ]
        print(json.dumps({"comments": comment_records}))
    case ["api", *_] if viewer == "read-only":
        sys.exit("gh: Resource not accessible by integration (HTTP 403)")
    case ["api", "repos/team/assistant/issues/7/comments", "--input=-"]:
        comments.append({"author": viewer, "body": json.load(sys.stdin)["body"]})
    case ["api", api_path, "--method=PATCH", "--input=-"]:
        # As on GitHub, a token with write permission can edit any user's comment.
        index = int(re.fullmatch(r"repos/team/assistant/issues/comments/(\d+)", api_path)[1])
        comments[index]["body"] = json.load(sys.stdin)["body"]
    case arguments:
        sys.exit(f"unknown command: {arguments}")
state_path.write_text(json.dumps(state))
