#!/bin/bash
# The meter of a campaign's Slurm job. It runs the batch script, counts the device-hours that Slurm
# bills for it, and stops it when the campaign's budget runs out. spending.py explains the records.
#
# Usage: meter.sh SWEEP_FOLDER LAUNCH_FOLDER cores|gpus|either LAUNCH_KIND SCRIPT
#
# The task makes the file ${GROKFSS_METER}listening once it may have work to save. The meter writes
# a reason into ${GROKFSS_METER}stop to ask it to save and end. Bash has only integers, so times are
# in hundredths of a second. The constants are those of spending.py.
#
# A host remembers for up to a minute that a name was absent. So other jobs' files are found by
# patterns, which list a folder and look up no name, and a failing meter tries for longer than that.
sweep=$1 unit=$3 kind=$4 script=$5
export GROKFSS_METER=$2/${SLURM_ARRAY_TASK_ID:-job}.
readings=500 shortest_interval=20 longest_interval=3000 time_to_stop=100 time_to_save=3000
most_tries=70
scancel=${GROKFSS_SLURM_BIN:+$GROKFSS_SLURM_BIN/}scancel
shopt -s nullglob

read_clock() {
  read -r now _ </proc/uptime
  now=$((10#${now/./}))
}

# Set the variable $1 to the time that the JSON text $2 gives in hours under the key $3.
read_hours() {
  local LC_ALL=C pattern="\"$3\": ([0-9.e+-]+)" nanohours
  [[ $2 =~ $pattern ]] || return
  printf -v nanohours %.9f "${BASH_REMATCH[1]}"
  printf -v "$1" %d $((10#${nanohours/./} * 36 / 100000))
}

is_final() {
  [[ ${records[$1]} == *'"is_final": true'* ]]
}

remember() { # The arguments are a job's name and its record's text.
  local spent stopped
  read_hours spent "$2" hours && read_hours stopped "$2" stopped_at || return 0
  local earlier=${times[$1]:-0}
  records[$1]=$2
  times[$1]=$spent
  ((total += spent - earlier))
  ((stopped > highest_stop)) && highest_stop=$stopped
  return 0
}

# Take in the other jobs' records. What was once read is remembered, whatever a purge takes later.
read_records() {
  local path text job pattern='^\{"job": "([^"]+)", (.*)'
  for path in "$sweep"/spent.json[l]; do
    while read -r text; do
      [[ $text =~ $pattern ]] || continue
      job=${BASH_REMATCH[1]}
      text="{${BASH_REMATCH[2]}"
      if [[ ! ${records[$job]} || $text == *true* ]] && ! is_final "$job"; then
        remember "$job" "$text"
      fi
    done <"$path" || return
  done
  for path in "$sweep"/spent/*.json; do
    job=${path##*/}
    job=${job%.json}
    if [[ $job != "$name" ]] && ! is_final "$job"; then
      text=
      { read -r text || :; } <"$path" || [[ ${records[$job]} ]] || return
      remember "$job" "$text"
    fi
  done
}

write_ledger() {
  local job lines=
  for job in "${!records[@]}"; do
    lines+="{\"job\": \"$job\", ${records[$job]#\{}"$'\n'
  done
  printf %s "$lines" >"$draft" && mv -fT "$draft" "$sweep/spent.jsonl"
}

write_record() { # The arguments are the time to charge, and whether the record is final.
  local text
  printf -v text '{"hours": %de-9, "is_final": %s, "stopped_at": %s}' \
    $(($1 * devices * 100000 / 36)) "$2" "$stopped_at"
  remember "$name" "$text"
  [[ -d $sweep/spent ]] || mkdir "$sweep/spent" # A purge has taken it.
  echo "$text" >"$draft" && mv -fT "$draft" "$sweep/spent/$name.json" &&
    read_records && write_ledger
}

stop() { # The argument is the reason.
  deadline=$now
  echo "$1" >"${GROKFSS_METER}stop"
  [[ -e ${GROKFSS_METER}listening ]] && ((deadline += time_to_save))
}

# Write the record ahead of time, and check the budget, which the user may change at any moment.
# Fail if the budget is unknown, or if the records cannot be read or written.
beat() {
  local text interval outcome
  read -r -n 200 text <"$sweep/campaign.json"
  read_hours budget "$text" budget && budget_text=${BASH_REMATCH[1]}
  [[ $budget_text ]] || return
  ((interval = budget / readings))
  ((interval < shortest_interval && (interval = shortest_interval)))
  ((interval > longest_interval && (interval = longest_interval)))
  ((due = now + interval))
  write_record $((now - began + 2 * interval + time_to_stop)) false
  outcome=$?
  # A closing job trains nothing, and must write the report.
  if [[ $kind != report && ! $deadline ]] && ((total >= budget || highest_stop >= budget)); then
    stopped_at=$budget_text
    echo "the campaign's budget is spent"
    stop "the campaign's budget is spent"
    # The array's waiting tasks would each be billed for starting.
    [[ $SLURM_ARRAY_JOB_ID ]] && "$scancel" --quiet --state=PENDING "$SLURM_ARRAY_JOB_ID" &
  fi
  return $outcome
}

# Beat, trying again each second. If the last try fails too, show its errors and stop the job.
beat_or_stop() {
  local try reason="the campaign's meter cannot keep its record in $sweep, so nothing trains"
  for ((try = 1; try < most_tries; try++)); do
    beat 2>/dev/null && return
    [[ $deadline ]] && return
    sleep 1
    read_clock
  done
  beat && return
  ((due = now + longest_interval))
  [[ $kind == report || $deadline ]] && return
  echo "[meter] failed: $reason"
  stop "$reason"
  status=1
}

read_clock
began=$now budget=0 budget_text= stopped_at=0 deadline= total=0 highest_stop=0 status=0
declare -A records times
IFS=, read -r -a cards <<<"$SLURM_JOB_GPUS"
devices=${SLURM_GPUS_ON_NODE:-${#cards[@]}}
[[ $unit == cores || ($unit == either && $devices == 0) ]] && devices=${SLURM_CPUS_ON_NODE:-1}
name=$SLURM_JOB_ID-$began-$$
draft=$sweep/.$name.tmp
rm -f "${GROKFSS_METER}stop" "${GROKFSS_METER}listening"

beat_or_stop
if [[ ! $deadline ]]; then
  bash "$script" metered &
  child=$!
  trap 'kill -TERM $child 2>/dev/null' TERM
  while kill -0 $child 2>/dev/null; do
    if [[ $deadline ]] && ((now >= deadline)); then
      disown $child
      kill -KILL $child # Slurm ends whatever is left of the job.
      child=
      break
    fi
    sleep 0.1
    read_clock
    ((now >= due)) && beat_or_stop
  done
  [[ $child ]] && { wait $child || status=$?; }
fi
wait
read_clock
write_record $((now - began)) true || rm -f "$draft"
exit $status
